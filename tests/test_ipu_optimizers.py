"""The device's optimizers, against torch's and against PopART's formulas."""

import copy
import pickle
import warnings

import pytest
import torch

from fixedbatch.ipu import emulator as ipu

GRADIENTS = [0.5, -2.0, 1.0, 3.0]


class Slope(torch.nn.Module):
    """Its gradient is its input."""

    def __init__(self, dtype=torch.float32):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1, dtype=dtype))

    def forward(self, x):
        return ipu.identity_loss(self.weight.float() * x, "sum")


def start(kind, dtype=torch.float32, **settings):
    model = Slope(dtype)
    optimizer = kind(model.parameters(), **settings)
    return ipu.trainingModel(model, optimizer=optimizer), optimizer


def after(trainer, gradients=GRADIENTS):
    for gradient in gradients:
        trainer(torch.tensor([gradient]))
    return trainer.model.weight.item()


def plain_adam(rates, gradients=GRADIENTS):
    weight = torch.ones(1, requires_grad=True)
    optimizer = torch.optim.Adam([weight])
    for rate, gradient in zip(rates, gradients):
        optimizer.param_groups[0]["lr"], weight.grad = rate, torch.tensor([gradient])
        optimizer.step()
    return pytest.approx(weight.item())


@pytest.mark.parametrize("first", [ipu.optim.Adam, torch.optim.Adam])
@pytest.mark.parametrize("second", [ipu.optim.Adam, torch.optim.Adam])
def test_a_new_optimizer_brings_its_settings_and_the_device_keeps_its_moments(first, second):
    trainer, _ = start(first, lr=0.1)
    after(trainer, GRADIENTS[:2])
    trainer.setOptimizer(second(trainer.parameters(), lr=0.05))
    assert after(trainer, GRADIENTS[2:]) == plain_adam([0.1, 0.1, 0.05, 0.05])


@pytest.mark.parametrize("into", ["the same", "a new one", "a pickled one"])
def test_a_loaded_state_replaces_the_moments(into):
    trainer, optimizer = start(ipu.optim.Adam, lr=0.1)
    after(trainer, GRADIENTS[:2])
    weights, saved, pickled = copy.deepcopy(trainer.state_dict()), optimizer.state_dict(), pickle.dumps(optimizer)
    after(trainer, [9.0, 9.0])
    trainer.load_state_dict(weights)
    optimizer = optimizer if into == "the same" else ipu.optim.Adam(trainer.parameters(), lr=0.1)
    optimizer.load_state_dict(pickle.loads(pickled).state_dict() if into == "a pickled one" else saved)
    trainer.setOptimizer(optimizer)
    assert after(trainer, GRADIENTS[2:]) == plain_adam([0.1] * 4)


def test_the_moments_of_torchs_optimizers_do_not_reach_the_device():
    model = Slope()
    optimizer, model.weight.grad = torch.optim.Adam(model.parameters(), lr=0.0), torch.ones(1)
    optimizer.step()
    optimizer.param_groups[0]["lr"] = 0.1
    with pytest.warns(UserWarning, match="poptorch.optim"):
        trainer = ipu.trainingModel(model, optimizer=optimizer)
    assert after(trainer) == plain_adam([0.1] * 4)


def test_what_was_compiled_in_cannot_be_replaced():
    trainer, optimizer = start(ipu.optim.Adam, lr=0.1, eps=1e-6)
    after(trainer)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        trainer.setOptimizer(ipu.optim.Adam(trainer.parameters(), 0.2, eps=1e-3))
    optimizer.param_groups[0]["weight_decay"] = 0.5
    with pytest.warns(UserWarning, match="weight_decay is a constant"):
        trainer.setOptimizer(optimizer)
    with pytest.raises(ipu.Error, match="cannot change to SGD"):
        trainer.setOptimizer(ipu.optim.SGD(trainer.parameters(), lr=0.1))


def test_adamw_without_bias_correction():
    weight, mean, square = 1.0, 0.0, 0.0
    for gradient in GRADIENTS:
        mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
        weight -= 0.01 * (mean / (square**0.5 + 1e-8) + 0.2 * weight)
    trainer, _ = start(ipu.optim.AdamW, lr=0.01, weight_decay=0.2, bias_correction=False, loss_scaling=128)
    assert after(trainer) == pytest.approx(weight)


def test_tensorflows_rmsprop():
    weight, mean, square, velocity = 1.0, 0.0, 1.0, 0.0
    for gradient in GRADIENTS:
        mean, square = 0.9 * mean + 0.1 * gradient, 0.9 * square + 0.1 * gradient**2
        velocity = 0.5 * velocity + 0.1 * gradient / (square - mean**2 + 0.25) ** 0.5
        weight -= velocity
    trainer, _ = start(ipu.optim.RMSprop, lr=0.1, alpha=0.9, eps=0.25, momentum=0.5, centered=True, use_tf_variant=True)
    assert after(trainer) == pytest.approx(weight)


def test_sgd_dampens_its_first_gradient_too():
    trainer, _ = start(torch.optim.SGD, lr=1.0, momentum=0.5, dampening=0.75)
    assert after(trainer, [2.0, 4.0]) == 1 - 0.5 - 1.25


def test_half_weights_have_moments_of_32_bits():
    trainer, optimizer = start(ipu.optim.Adam, torch.float16, lr=0.125, loss_scaling=1024)
    assert after(trainer, [1e-4]) == 0.875  # In 16 bits, the square of this gradient is 0.
    optimizer.load_state_dict(optimizer.state_dict())
    assert after(trainer, [1e-4]) == 0.75
    assert trainer.model.weight.dtype == torch.float16


def test_accumulators_of_16_bits_round():
    third = torch.tensor(1 / 3).half().item()
    assert after(start(ipu.optim.SGD, lr=1.0, accum_type=torch.float16)[0], [1 / 3]) == 1 - third
    trainer, optimizer = start(ipu.optim.Adam, betas=(0.0, 0.5), first_order_momentum_accum_type=torch.float16)
    after(trainer, [1 / 3])
    assert optimizer.state_dict()["state"][0]["exp_avg"].item() == third
