"""Hold every engine to one message-by-message model, and to numpy's random draws."""

import functools

import pytest
from engines import (
    MODEL_CASES,
    check_against_numpy,
    check_against_the_model,
    full_buffer,
    random_arguments,
    run_eager,
    run_jax,
)
from hypothesis import Phase, given, settings
from simulators import OLD_XLA_EMITTERS

pytestmark = pytest.mark.filterwarnings("ignore:.*max_delay")

SEND_EVERY = [1, 1.25, 11]
run_jax_quickly = functools.partial(run_jax, compiler_options=OLD_XLA_EMITTERS)  # for tests that compile many programs


@settings(max_examples=300)
@given(MODEL_CASES)
def test_numpy_follows_the_model(case):
    check_against_the_model(run_eager, case)


class TestTorch:
    @pytest.fixture(params=["plain", "may_wait", "fused", "indices on the device, as on a GPU"])
    def engine(self, request, torch, device, monkeypatch):
        from truelag.injectors._engine.backends import backend_of

        if request.param.startswith("indices"):
            backend = backend_of(torch.zeros(1, device=device))
            monkeypatch.setattr(backend, "index_backend", backend)
        options = {request.param: True} if request.param in ("may_wait", "fused") else {}
        return functools.partial(run_eager, convert=lambda array: torch.from_numpy(array).to(device), **options)

    @settings(max_examples=60)
    @given(case=MODEL_CASES)
    def test_it_follows_the_model(self, engine, case):
        check_against_the_model(engine, case)

    @pytest.mark.parametrize("send_every", SEND_EVERY)
    def test_with_a_full_buffer(self, engine, send_every):
        check_against_the_model(engine, full_buffer(send_every))

    @settings(max_examples=40)
    @given(arguments=random_arguments())
    def test_it_gives_numpys_outputs_exactly(self, engine, arguments):
        check_against_numpy(engine, arguments)


@pytest.mark.usefixtures("unoptimised_jax")
class TestJax:
    @settings(max_examples=15, phases=[Phase.generate])  # shrinking would compile hundreds more
    @given(case=MODEL_CASES)
    def test_it_follows_the_model(self, case):
        check_against_the_model(run_jax_quickly, {**case, "again": False})

    @pytest.mark.parametrize("send_every", SEND_EVERY)
    def test_with_a_full_buffer(self, send_every):
        check_against_the_model(run_jax, full_buffer(send_every))

    @settings(max_examples=20, phases=[Phase.generate])
    @given(arguments=random_arguments())
    def test_it_gives_numpys_outputs(self, arguments):
        # XLA multiplies by the scale and adds the offset with one rounding, which can change a delay's last bit.
        check_against_numpy(
            run_jax_quickly, arguments, atol=arguments["interpolate"] * (0.06 if "offset" in arguments else 1e-3)
        )
