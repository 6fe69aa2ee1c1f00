from pathlib import Path

from .table import page

(Path(__file__).parents[2] / "docs" / "layers.md").write_text(page(), encoding="utf-8")
