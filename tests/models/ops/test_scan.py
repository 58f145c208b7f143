import numpy as np
import pytest
import torch
from building_damage.models.ops import scan_cpu
from building_damage.models.ops.scan import ScanOperator, solve_recurrence
from hypothesis import given
from hypothesis import strategies as st


@given(st.integers(1, 70), st.integers(0, 1000))
def test_recurrence_equals_a_plain_loop(length, seed):
    rng = np.random.default_rng(seed)
    decay, drive = rng.random((2, length, 3)), rng.normal(size=(2, length, 3))
    state, expected = 0, []
    for step in range(length):
        state = decay[:, step] * state + drive[:, step]
        expected.append(state)
    np.testing.assert_allclose(
        solve_recurrence(torch.tensor(decay), torch.tensor(drive)), np.stack(expected, 1), atol=1e-12
    )


@pytest.mark.parametrize("length", [1, 2, 7, 12])
def test_gradient_equals_finite_differences(length):
    torch.manual_seed(0)
    inputs = [torch.rand(2, length, 2, dtype=torch.float64, requires_grad=True) for _ in range(2)]
    assert torch.autograd.gradcheck(solve_recurrence, inputs)


def test_a_long_sequence_reaches_its_steady_state():
    state = solve_recurrence(torch.full((65_536, 1), 0.99), torch.ones(65_536, 1))
    assert state[-1].item() == pytest.approx(1 / (1 - 0.99), rel=1e-3)


@torch.no_grad()
def test_operator_follows_the_published_equations():
    torch.manual_seed(0)
    height, width, inner = 3, 5, 16
    op = ScanOperator(8)
    for parameter in op.parameters():
        parameter.normal_(0, 0.5)
    x = torch.randn(1, height, width, 8)

    u = torch.nn.functional.silu(op.conv2d(op.in_proj(x).permute(0, 3, 1, 2)))[0]
    rows = [(i, j) for i in range(height) for j in range(width)]
    columns = [(i, j) for j in range(width) for i in range(height)]
    total = torch.zeros(height, width, inner)
    for k, order in enumerate([rows, columns, rows[::-1], columns[::-1]]):
        state = torch.zeros(inner)
        for i, j in order:
            r, b, c = (op.x_proj_weight[k] @ u[:, i, j]).split([1, 1, 1])
            step = torch.nn.functional.softplus(op.dt_projs_weight[k] @ r + op.dt_projs_bias[k])
            state = (-step * op.A_logs.view(4, inner)[k].exp()).exp() * state + step * b * u[:, i, j]
            total[i, j] += c * state + op.Ds.view(4, inner)[k] * u[:, i, j]
    torch.testing.assert_close(op(x)[0], op.out_proj(op.out_norm(total)), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("width", "shape"), [(16, (1, 1, 1)), (20, (2, 9, 31)), (48, (1, 40, 17))])
@torch.inference_mode()
def test_the_cpu_kernel_equals_the_portable_scan(width, shape):
    torch.manual_seed(0)
    operator, u = ScanOperator(width), torch.randn(*shape, 2 * width)
    operator.A_logs.normal_(0, 2)
    operator.dt_projs_bias.normal_(-2, 12)  # Far into both ends of softplus and exp.
    expected = operator.scan_portable(u)
    torch.testing.assert_close(operator.scan_fused(u, scan_cpu.add_scan), expected, rtol=1e-4, atol=1e-3)


def test_large_map_uses_the_kernel_unless_a_gradient_is_required(monkeypatch):
    calls, operator, x = [], ScanOperator(16), torch.randn(1, 200, 200, 16)
    monkeypatch.setattr(
        scan_cpu, "add_scan", lambda *given, original=scan_cpu.add_scan: calls.append(original(*given))
    )
    expected = operator(x)
    assert not calls
    with torch.inference_mode():
        torch.testing.assert_close(operator(x), expected.detach(), rtol=1e-3, atol=1e-4)
    assert len(calls) == 4


def test_the_triton_kernel_equals_the_portable_scan(monkeypatch):
    """On a GPU where there is one, and otherwise in Triton's interpreter."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    pytest.importorskip("triton")
    from building_damage.models.ops import scan_triton

    monkeypatch.setattr(scan_triton, "STEPS", 16)
    torch.manual_seed(0)
    operator, u = ScanOperator(10).to(device), torch.randn(1, 5, 7, 20, device=device)
    with torch.no_grad():
        torch.testing.assert_close(
            operator.scan_fused(u, scan_triton.add_scan), operator.scan_portable(u), rtol=1e-4, atol=1e-4
        )
