"""`from_torch`, against PyTorch itself."""

import pickle

import numpy as np
import pytest

import lanewise as lw

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.slow


class Scorer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.layer = torch.nn.Embedding(9, 4), torch.nn.Linear(4, 9)
        self.layer.weight = self.table.weight

    def forward(self, tokens, scale):
        scores = self.layer(self.table(tokens)) * scale + torch.tensor([2.0])
        return {"scores": scores, "best": scores.argmax(-1)}


def test_a_module_becomes_a_model_that_stands_alone():
    module, shapes = Scorer().eval(), {"tokens": {0: "length"}, "scale": None}
    examples = torch.tensor([1, 2]), np.ones((), np.float32)
    model = lw.from_torch(module, *examples, dynamic_shapes=shapes, threads=1)
    assert [(x.name, x.shape) for x in model.inputs] == [("tokens", ("length",)), ("scale", ())]
    given = torch.tensor([8, 0, 3]), torch.tensor(0.5)
    with torch.no_grad():
        expected = module(*given).values()
        module.layer.bias += 1
    for each in (model, pickle.loads(pickle.dumps(model))):
        assert each.threads == 1
        for ours, theirs in zip(each(*given), expected, strict=True):
            torch.testing.assert_close(torch.from_numpy(ours), theirs)


def test_an_exported_program_needs_no_examples():
    module, x = torch.nn.Linear(3, 2), torch.randn(4, 3)
    model = lw.from_torch(torch.export.export(module, (x,)))
    torch.testing.assert_close(torch.from_numpy(model(x)), module(x))


def test_one_example_may_stand_for_several_inputs():
    class Difference(torch.nn.Module):
        def forward(self, a, others):
            return a - others[0]

    x = torch.ones(1)
    assert lw.from_torch(Difference().eval(), x, [x])([5], [2]) == 3


@pytest.mark.parametrize("shape", [(1, 2, 3, 4), (2, 3, 4)])
def test_attention_gives_zeros_for_a_query_that_sees_no_key(shape):
    class Attending(torch.nn.Module):
        def forward(self, x, seen):
            masks = seen, torch.where(seen, 0.5, -torch.inf), None
            return [torch.nn.functional.scaled_dot_product_attention(x, x, x, y) for y in masks]

    module, given = Attending().eval(), (torch.randn(shape), torch.ones(3, 3).triu(1) > 0)
    results = lw.from_torch(module, *given)(*given)
    torch.testing.assert_close([*map(torch.from_numpy, results)], module(*given))


def test_adaptive_pools_follow_open_sizes():
    class Pools(torch.nn.Module):
        def forward(self, x, fixed):
            pool = torch.nn.functional.adaptive_avg_pool2d
            deep = torch.nn.functional.adaptive_avg_pool3d(x, (2, 4, 1))
            return pool(x, (3, 4)), pool(x, 1), deep, pool(fixed, 2), pool(fixed, x.shape[2:])

    module, fixed = Pools().eval(), torch.randn(1, 1, 4, 6)
    shapes = [{2: "height", 3: "width"}, None]
    model = lw.from_torch(module, torch.zeros(1, 3, 6, 8), fixed, dynamic_shapes=shapes)
    for sides in ((6, 8), (11, 14), (20, 3)):
        x = torch.randn(1, 3, *sides)
        torch.testing.assert_close(tuple(map(torch.from_numpy, model(x, fixed))), module(x, fixed))


def test_what_a_model_cannot_be_is_refused():
    class Branching(torch.nn.Module):
        def forward(self, x):
            return x if x.sum() > 0 else -x

    class Counting(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.total = torch.nn.Buffer(torch.zeros(2))

        def forward(self, x):
            return self.total.add_(x) * 2

    with pytest.raises(lw.UnsupportedError, match="writes to its own 'total'"):
        lw.from_torch(Counting().eval(), torch.ones(2))
    with pytest.raises(lw.ArgumentError, match=r"takes a Module .* but got str"):
        lw.from_torch("model.pt")
    with pytest.raises(lw.UnsupportedError, match=r"can't export it .* data-dependent"):
        lw.from_torch(Branching().eval(), torch.ones(2))
    with pytest.warns(UserWarning, match="training"), pytest.raises(lw.Error, match="call eval"):
        lw.from_torch(torch.nn.BatchNorm1d(3), torch.ones(2, 3))
