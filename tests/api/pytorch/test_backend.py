"""`torch.compile` on lanewise, against PyTorch itself."""

import copy
import gc
import tomllib
import weakref
from importlib.metadata import EntryPoint
from pathlib import Path

import pytest

import lanewise as lw

torch = pytest.importorskip("torch")
nn = torch.nn
pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def loads(monkeypatch):
    """The models that a test has loaded."""
    from lanewise.api.pytorch import exporting

    def load(*arguments, **options):
        model = lw.load(*arguments, **options)
        models.append(weakref.ref(model))
        return model

    models = []
    monkeypatch.setattr(exporting, "load", load)
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield models


def compiled(function, dynamic=None, **options):
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
    name = project["entry-points"]["torch_dynamo_backends"]["lanewise"]
    backend = EntryPoint("lanewise", name, "").load()
    options = {"fallback": False, **options}
    return torch.compile(function, backend=backend, dynamic=dynamic, options=options)


def agree(fast, plain, *arguments):
    """On results, their strides, and what is written to the arguments."""
    ours, theirs = copy.deepcopy(arguments), copy.deepcopy(arguments)
    torch.testing.assert_close(fast(*ours), plain(*theirs), check_stride=True)
    torch.testing.assert_close(ours, theirs)


def network():
    layers = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.Dropout()]
    return nn.Sequential(*layers).eval()


def test_sizes_may_change_and_tensors_have_any_strides(loads):
    module = network()
    fast = compiled(module, dynamic=True)
    for shape in ((2, 3, 9, 7), (5, 3, 6, 11)):
        agree(fast, module, torch.randn(shape).to(memory_format=torch.channels_last))
    assert len(loads) == 1
    assert [x.shape for x in loads[0]().inputs if len(x.shape) == 1] == []


def test_every_kind_of_write_to_weights_is_seen(loads):
    module, x = network(), torch.randn(1, 3, 5, 5)
    fast = compiled(module)
    changes = [
        lambda: None,
        lambda: module.load_state_dict(network().state_dict()),
        lambda: module[0].weight.data[1, 2, 0, 0].add_(1),
        lambda: setattr(module[0].bias, "data", torch.randn(8)),
        lambda: setattr(module[1], "running_mean", torch.randn(8)),
        lambda: setattr(module[1], "weight", nn.Parameter(torch.randn(8))),
    ]
    for change in changes:
        change()
        for _ in range(5):
            agree(fast, module, x)
    assert len(loads) == len(changes)


@pytest.mark.parametrize("options", [{}, {"compare_weights": False}])
def test_writes_to_large_weights(loads, options):
    module, x = nn.Linear(300, 300), torch.randn(2, 300)
    fast = compiled(module, **options)
    agree(fast, module, x)
    for place in (7, 299, 0, 1):
        (module.weight if options else module.weight.data)[place, place] += 1
        agree(fast, module, x)
    assert len(loads) == 3, "weights that keep changing become inputs"


def test_modules_of_one_kind_keep_their_own_weights_while_they_live(loads):
    modules, x = [nn.Linear(3, 3) for _ in range(3)], torch.randn(2, 3)
    fast = compiled(lambda module, x: module(x))
    for at in (0, 1, 2, 0, 1, 2):
        torch.testing.assert_close(fast(modules[at], x), modules[at](x))
    del modules[0]
    gc.collect()
    assert [model() is None for model in loads] == [True, False, False]


def test_writes_and_views_reach_across_a_graph_break():
    @torch.compiler.disable
    def finish(x, y, row, wide, own):
        row.add_(1)
        own.mul_(3)
        return y, wide + 1, x

    def function(x, cache):
        cache[1] += x[0]
        y = x * 2
        return finish(x, y, y[0], y[:1].expand(4, -1), x.t()[1:])

    agree(compiled(function), function, torch.randn(3, 2), torch.randn(2, 2).t())


def test_a_module_may_write_to_its_buffers():
    class Averaging(nn.Linear):
        def forward(self, x):
            return self.mean.mul_(0.5).add_(super().forward(x)) + 1

    module, x = Averaging(3, 3), torch.randn(3)
    module.mean = nn.Buffer(torch.ones(3))
    other, fast = copy.deepcopy(module), compiled(module)
    for _ in range(2):
        agree(fast, other, x)
    torch.testing.assert_close(module.state_dict(), other.state_dict())


def test_the_fast_paths_of_transformer_layers(loads):
    layer = nn.TransformerEncoderLayer(8, 2, 4, activation="gelu", batch_first=True).eval()

    def function(x, padding, causal):
        x = layer(x, src_key_padding_mask=padding)
        return layer.self_attn(x, x, x, attn_mask=causal)

    padding = torch.arange(3) >= torch.tensor([[3], [2]])
    agree(compiled(function), function, torch.randn(2, 3, 8), padding, torch.ones(3, 3).triu(1) > 0)
    assert "attention" in {step.name for step in loads[0]().steps()}


def test_numbers_may_change(loads):
    def function(x, start, scale):
        y = x[start:] * scale
        return y, y.shape[0] + 1

    fast = compiled(function, dynamic=True)
    for arguments in ((2, 0.5), (3, 0.25), (4, 1.5)):
        agree(fast, function, torch.randn(9), *arguments)
    assert len(loads) <= 2


def test_a_gradient_is_an_error_only_once_it_is_asked_for():
    module, x = nn.Linear(3, 2).eval(), torch.randn(2, 3)
    fast = compiled(module)
    with torch.enable_grad():
        agree(fast, module, x)
        with pytest.raises(lw.UnsupportedError, match="computes no gradients"):
            (fast(x).relu_().sum() + module.bias.sum()).backward()
        with pytest.raises(lw.UnsupportedError, match=r"input \(2, 3\) requires a gradient"):
            fast(x.requires_grad_())


def test_bfloat16_is_computed_in_float32_under_inference_mode():
    with torch.inference_mode():
        module = nn.Sequential(nn.Embedding(9, 4), nn.Linear(4, 2)).bfloat16()
        fast = compiled(module)
        agree(fast, module, torch.tensor([1, 8]))
        module[1].bias += 1
        agree(fast, module, torch.tensor([0, 3]))
        with pytest.raises(IndexError, match="index out of range"):
            fast(torch.tensor([0, 9]))


def test_pytorch_runs_what_lanewise_cannot():
    def noisy(x):
        return x + torch.rand_like(x)

    x, state = torch.randn(3), torch.get_rng_state()
    with pytest.raises(lw.UnsupportedError, match="random numbers"):
        compiled(noisy)(x)
    with pytest.warns(RuntimeWarning, match="PyTorch runs a graph .* random numbers"):
        ours = compiled(noisy, fallback=True)(x)
    torch.set_rng_state(state)
    torch.testing.assert_close(ours, noisy(x))


def test_a_mistranslation_is_found(monkeypatch):
    from lanewise.api.pytorch import graphs

    def exported(*arguments, original=graphs.exported):
        result = original(*arguments)
        result.proto.graph.node[0].op_type = "Cos"
        return result

    monkeypatch.setattr(graphs, "exported", exported)
    with pytest.warns(RuntimeWarning, match="other results than PyTorch"):
        agree(compiled(lambda x: x.sin(), fallback=True), torch.sin, torch.randn(3))


def test_pytorch_runs_a_write_to_arguments_that_overlap():
    def function(a, b):
        return a.add_(1) + b

    x = torch.zeros(3)
    with pytest.warns(RuntimeWarning, match="shares its memory"):
        assert compiled(function, fallback=True)(x[:2], x[1:]).tolist() == [2, 1]
