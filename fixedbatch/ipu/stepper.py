"""Comparing training on the device with training on the CPU."""

from __future__ import annotations

import copy
import time
from typing import TYPE_CHECKING, Any, Callable, Collection, Sequence

import torch
from torch import Tensor
from torch.nn import Module

from ..epochs.ranks import sharding_of
from .backend import current

if TYPE_CHECKING:
    from .emulator import Options, PoplarExecutor


class TrainingStepper:
    """Trains two copies of a model, one on the CPU and one through `fixedbatch.ipu`, and insists that they agree.

    The model returns `(output, loss)`. A `batch` is the tuple of its arguments, or its only argument.
    A difference is an `AssertionError` that names the step and the tensor.

    Args:
        model: It is copied, and stays as it is.
        lr: The learning rate.
        optimizer: The optimizer's class; `ipu.optim.Adam` by default.
        options: `ipu.Options`, of one micro-batch a step.
        rtol: As in `torch.testing.assert_close`, as are `atol` and `equal_nan`.
        enable_fp_exception: Make the device raise an error at an infinity or a NaN.

    Examples:
        >>> import torch
        >>> from fixedbatch import TrainingStepper, ipu
        >>> class Model(torch.nn.Linear):
        ...     def forward(self, x):
        ...         out = super().forward(x)
        ...         return out, ipu.identity_loss(out.square(), reduction="mean")
        >>> TrainingStepper(Model(3, 1)).run(2, torch.ones(4, 3))
    """

    def __init__(
        self,
        model: Module,
        lr: float = 0.001,
        optimizer: Callable[..., torch.optim.Optimizer] | None = None,
        options: Options | None = None,
        rtol: float | None = None,
        atol: float | None = None,
        enable_fp_exception: bool = True,
        equal_nan: bool = False,
    ) -> None:
        ipu = current()
        self.options = ipu.Options() if options is None else options.clone()
        if (count := sharding_of(self.options).repeats) > 1:
            raise ValueError(
                f"The CPU takes one batch a step, but the options ask for {count}.\n"
                "Leave device iterations, replicas and gradient accumulation at 1."
            )
        if enable_fp_exception:
            self.options.Precision.enableFloatingPointExceptions(True)
        self._tolerance: dict[str, Any] = {"rtol": rtol, "atol": atol, "equal_nan": equal_nan}
        self.cpu_model, self.ipu_model = copy.deepcopy(model).train(), copy.deepcopy(model).train()
        self.training_model: PoplarExecutor | None = None
        if list(model.parameters()):
            make = optimizer or ipu.optim.Adam
            self.optimizer = make(self.cpu_model.parameters(), lr=lr)
            self.training_model = ipu.trainingModel(
                self.ipu_model, self.options, make(self.ipu_model.parameters(), lr=lr)
            )
        # Only an inference model that is made after the training model follows its weights.
        self.inference_model = ipu.inferenceModel(self.ipu_model.eval(), self.options)
        self.ipu_model.train()

    def run(self, num_steps: int, batch: object, ipu_batch: object = None) -> None:
        """Compare output, loss and parameters after each step.

        With `ipu_batch`, the CPU gets `batch` and the device its padded form; only the rows of both are compared.
        """
        self._trainer()
        for step in range(num_steps):
            cpu_out, cpu_loss = self.cpu_step(batch)
            ipu_out, ipu_loss = self.ipu_step(batch if ipu_batch is None else ipu_batch)
            if ipu_batch is not None:
                rows = min(len(cpu_out), len(ipu_out))
                cpu_out, ipu_out = cpu_out[:rows], ipu_out[:rows]
            self.assert_close(ipu_out, cpu_out, f"the output of step {step}")
            self.assert_close(ipu_loss, cpu_loss, f"the loss of step {step}")
            self.check_parameters(f" after step {step}")

    def run_inference(self, batch: object) -> None:
        """Compare the output in evaluation mode, where the model may leave out the loss."""
        self.cpu_model.eval()
        self.ipu_model.eval()
        with torch.no_grad():
            results = [model(*_arguments(batch)) for model in (self.inference_model, self.cpu_model)]
        self.ipu_model.train()
        ipu_out, cpu_out = (result[0] if isinstance(result, (tuple, list)) else result for result in results)
        self.assert_close(ipu_out, cpu_out, "the output of inference")

    def cpu_step(self, batch: object) -> tuple[Tensor, Tensor]:
        self.optimizer.zero_grad()
        out, loss = self.cpu_model.train()(*_arguments(batch))
        loss.backward()
        self.optimizer.step()
        return out, loss

    def ipu_step(self, batch: object, copy_weights: bool = True) -> tuple[Tensor, Tensor]:
        out, loss = self._trainer()(*_arguments(batch))
        if copy_weights:
            self._trainer().copyWeightsToHost()
        return out, loss

    def check_parameters(self, when: str = "") -> None:
        for (name, expected), actual in zip(self.cpu_model.named_parameters(), self.ipu_model.parameters()):
            self.assert_close(actual.data, expected.data, f"the parameter {name}{when}")

    def assert_close(self, actual: object, expected: object, id: str) -> None:
        # The device returns 32 bits where the CPU has 64.
        torch.testing.assert_close(
            actual,
            expected,
            check_dtype=False,
            msg=lambda details: f"The device and the CPU differ in {id}.\n{details}",
            **self._tolerance,
        )

    def benchmark(self, num_steps: int, batch: object, devices: Collection[str] = ("ipu",)) -> dict[str, float]:
        """The seconds for `num_steps` steps after a first, as "ipu_time" and "cpu_time". They train the copies."""
        steps = {"ipu": lambda: self.ipu_step(batch, copy_weights=False), "cpu": lambda: self.cpu_step(batch)}
        times = {}
        for device in [devices] if isinstance(devices, str) else devices:
            if device not in steps:
                raise ValueError(f"devices may hold 'ipu' and 'cpu', but holds {device!r}.")
            steps[device]()
            start = time.perf_counter()
            for _ in range(num_steps):
                steps[device]()
            times[f"{device}_time"] = time.perf_counter() - start
        return times

    def _trainer(self) -> PoplarExecutor:
        if self.training_model is None:
            raise ValueError("The model has no parameters to train.\nUse run_inference.")
        return self.training_model


def _arguments(batch: object) -> Sequence[object]:
    return batch if isinstance(batch, (tuple, list)) else (batch,)
