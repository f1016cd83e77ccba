import pytest
import torch

from raycal.agents.engine import matmul, simd


@pytest.fixture(params=["kernel", "torch"])
def route(request, monkeypatch):
    if request.param == "kernel" and not matmul.HAS_KERNEL:
        pytest.skip("this CPU uses torch.bmm")
    monkeypatch.setattr(matmul, "HAS_KERNEL", request.param == "kernel")


@pytest.mark.parametrize("finish", ["plain", "relu", "relu_grad"])
def test_any_shape_and_layout_matches_torch_and_writes_nothing_else(route, finish):
    torch.manual_seed(0)
    for case in range(120):
        rows, depth, columns = torch.randint(1, 150 if case % 3 else 10, (3,)).tolist()
        columns = columns if case % 7 else 1 + case % 4
        a = torch.randn(2, depth, rows).mT if case % 2 else torch.randn(2, rows, depth + 3)[..., 3:]
        b = torch.randn(2, columns, depth).mT if case % 4 > 1 else torch.randn(2, depth, columns)
        frame = torch.randn(2, rows + 16, columns + 40)
        expected, exact = frame.clone(), (a.double() @ b.double()).float()
        out = frame[:, 8:-8, 20:-20]
        expected[:, 8:-8, 20:-20] = {"plain": exact, "relu": exact.relu(), "relu_grad": exact * (out > 0)}[
            finish
        ]
        operands = (b.mT, a.mT, out.mT) if case % 5 == 0 else (a, b, out)
        matmul.Products([matmul.Product(*operands, getattr(simd, finish.upper()))])()
        torch.testing.assert_close(frame, expected, atol=1e-4, rtol=1e-5)


def test_relu_lets_nan_through(route):
    out = torch.zeros(1, 1, 1)
    matmul.Products([matmul.Product(torch.full((1, 1, 1), torch.nan), torch.ones(1, 1, 1), out, simd.RELU)])()
    assert out.isnan().all()
