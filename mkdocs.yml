site_name: fixedbatch
site_description: PyTorch Geometric batches of one fixed shape
site_dir: build/site
use_directory_urls: false # So that the site can be read from disk.
strict: true
exclude_docs: /tools/
not_in_nav: |
  /api/
  /file-*
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: readthedocs
  highlightjs: false

markdown_extensions:
  - pymdownx.highlight: { noclasses: true }
  - pymdownx.superfences
  - toc: { permalink: true }

hooks: [docs/tools/reference.py]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            filters: ["!^_", "^__call__$"]
            heading_level: 1
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - index.md
  - tutorial.md
  - How to:
      - porting.md
      - migration.md
      - models.md
      - transforms.md
      - atoms.md
      - sampling.md
      - scaling.md
      - serving.md
      - troubleshooting.md
  - Compilers and devices:
      - compile.md
      - cuda.md
      - device.md
      - xla.md
      - jax.md
      - ipu.md
  - Reference:
      - batches.md
      - budgets.md
      - attributes.md
      - layers.md
      - loaders.md
      - store.md
      - api.md
      - benchmarks.md
      - architecture.md
