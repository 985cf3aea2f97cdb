"""Each program here runs unchanged against LiteRT's interpreter and ours, and what the two yield
must agree: values, types, the order of keys, and the types of exceptions."""

import enum
import inspect

import numpy as np
import pytest

import lanewise as lw
from lanewise.compat import litert as ours
from lanewise.formats.tflite.assembler import Assembler
from lanewise.llvm import code
from tests.formats.tflite.models import OneOperator, given, given_ints

PROGRAMS = []


def litert(module):
    return pytest.importorskip(f"ai_edge_litert.{module}")


def program(function):
    PROGRAMS.append(function)
    return function


def outcome(function, *arguments, **options):
    try:
        return function(*arguments, **options)
    except Exception as error:
        return next(
            kind
            for kind in (ValueError, RuntimeError, OSError, TypeError)
            if isinstance(error, kind)
        )


def assert_same(found, expected, where):
    assert type(found) is type(expected), where
    if isinstance(expected, dict):
        assert_same(list(found.items()), list(expected.items()), where)
    elif isinstance(expected, list | tuple):
        assert len(found) == len(expected), where
        for at, pair in enumerate(zip(found, expected, strict=True)):
            assert_same(*pair, f"{where}[{at}]")
    elif isinstance(expected, np.ndarray):
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype), where
        error = 1e-4 * np.abs(expected).max(initial=0) if expected.dtype.kind == "f" else 0
        np.testing.assert_allclose(found, expected, rtol=0, atol=error, err_msg=where)
    else:
        assert found == expected, where


def noise(details, seed=0):
    return np.random.default_rng(seed).uniform(0, 1, details["shape"]).astype(details["dtype"])


def started(module, model, **options):
    source = {"model_content": model} if isinstance(model, bytes) else {"model_path": str(model)}
    interpreter = module.Interpreter(**source, **options)
    interpreter.allocate_tensors()
    return interpreter, interpreter.get_input_details()[0], interpreter.get_output_details()[0]


def accumulator():
    """Two signatures over one variable: `add` gives the running sum, and `scale` multiplies it."""
    model = Assembler()
    adding, scaling, start = (model.subgraph() for _ in range(3))
    for graph, key, kind in ((adding, "add", "ADD"), (scaling, "scale", "MUL")):
        x, old, new, negated = (graph.tensor((3,), "float32") for _ in range(4))
        handle = graph.tensor((), "resource")
        graph.operator("CALL_ONCE", [], [], init_subgraph_index=start.index)
        graph.operator("VAR_HANDLE", [], [handle], shared_name="total")
        graph.operator("READ_VARIABLE", [handle], [old])
        graph.operator(kind, [old, x], [new])
        graph.operator("ASSIGN_VARIABLE", [handle, new], [])
        graph.operator("NEG", [new], [negated])
        graph.connect([x], [new, negated])
        graph.signature(key, {"x": x}, {"total": new, "negated": negated})
    handle = start.tensor((), "resource")
    start.operator("VAR_HANDLE", [], [handle], shared_name="total")
    start.operator("ASSIGN_VARIABLE", [handle, start.constant(np.float32([1, 2, 3]))], [])
    return model.to_bytes()


def sharing(**signatures):
    """Signatures over one variable. Each has the value that its initialiser assigns or None, and
    whether it assigns the variable itself. The last needs a TensorFlow operator."""
    model = Assembler()
    graphs = {key: model.subgraph() for key in (*signatures, "save")}

    def handle(graph):
        graph.operator("VAR_HANDLE", [], [at := graph.tensor((), "resource")], shared_name="w")
        return at

    for key, (first, assigns) in signatures.items():
        graph = graphs[key]
        x, old, new = (graph.tensor((), "float32") for _ in range(3))
        if first is not None:
            start = model.subgraph()
            start.operator(
                "ASSIGN_VARIABLE", [handle(start), start.constant(np.array(first, "f"))], []
            )
            graph.operator("CALL_ONCE", [], [], init_subgraph_index=start.index)
        graph.operator("READ_VARIABLE", [handle(graph)], [old])
        graph.operator("ADD", [old, x], [new])
        if assigns:
            graph.operator("ASSIGN_VARIABLE", [handle(graph), new], [])
        graph.connect([x], [new])
        graph.signature(key, {"x": x}, {"y": new})
    path = graphs["save"].tensor((), "string")
    graphs["save"].custom("FlexSave", [path], [])
    graphs["save"].connect([path], [path])
    graphs["save"].signature("save", {"path": path}, {"path": path})
    return model.to_bytes()


@program
def sharing_a_variable(module, zoo):
    for other in ((None, False), (None, True), (50, False), (50, True)):
        interpreter = module.Interpreter(model_content=sharing(a=(7, False), b=other))
        interpreter.allocate_tensors()
        for key in "abab":
            yield float(interpreter.get_signature_runner(key)(x=np.ones((), "f"))["y"])
    yield outcome(interpreter.get_signature_runner("save"), path=np.array(b"checkpoint"))


@program
def constructing(module, zoo):
    path = zoo("tiny_ad_f32.tflite")
    for options in (
        {},
        {"model_path": "no such file"},
        {"model_content": b"this is not a model"},
        {"model_content": path.read_bytes()[:300]},
        {"model_path": path, "model_content": path.read_bytes()},
        {"model_path": path, "num_threads": 0},
        {"model_path": path, "num_threads": "2"},
        {"model_path": path, "experimental_op_resolver_type": 7},
    ):
        yield outcome(module.Interpreter, **options)
    yield [(kind.name, kind.value) for kind in module.OpResolverType]
    unknown = module.Interpreter(zoo("mp_face_landmark_with_attention.tflite"))
    yield unknown.get_input_details(), outcome(unknown.allocate_tensors)


@program
def describing(module, zoo):
    for name in ("tiny_kws_int8", "mww_okay_nabu_int8", "ssd_mobilenet_v1_u8", "mp_pose_detection"):
        interpreter = module.Interpreter(model_path=zoo(f"{name}.tflite"), num_threads=1)
        yield interpreter.get_input_details(), interpreter.get_output_details()
        yield interpreter.get_tensor_details(), interpreter._get_ops_details()
        yield interpreter.get_signature_list(), interpreter.num_subgraphs()
        yield outcome(interpreter.get_tensor_details, 5)


@program
def running(module, zoo):
    interpreter = module.Interpreter(zoo("tiny_ad_f32.tflite"))
    (x,), (y,) = interpreter.get_input_details(), interpreter.get_output_details()
    value = noise(x)
    yield outcome(interpreter.invoke), outcome(interpreter.get_tensor, y["index"])
    yield outcome(interpreter.set_tensor, x["index"], value), interpreter.get_tensor(1)
    yield interpreter.allocate_tensors(), interpreter.get_output_details()
    yield interpreter.set_tensor(x["index"], value), interpreter.invoke()
    first = interpreter.get_tensor(y["index"])
    for wrong in (value.astype(float), value[0], value[:, 1:], value.tolist()):
        yield outcome(interpreter.set_tensor, x["index"], wrong)
    yield [outcome(interpreter.get_tensor, index) for index in (-1, 999, "x")]
    yield outcome(interpreter.set_tensor, 999, value), outcome(interpreter.get_tensor, 0, 3)
    interpreter.set_tensor(x["index"], value[:, ::-1])
    value[...] = 0
    interpreter.invoke()
    yield first, interpreter.get_tensor(y["index"]), interpreter.get_tensor(x["index"])


@program
def live_views(module, zoo):
    interpreter, x, y = started(module, zoo("tiny_ad_f32.tflite"))
    given, result = interpreter.tensor(x["index"]), interpreter.tensor(y["index"])
    given()[0] = noise(x)[0]
    for step in range(3):
        given()[0, :100] += step
        interpreter.invoke()
        yield result().copy()
    held = given()[0, 5:]
    interpreter.set_tensor(x["index"], noise(x, 1))
    yield held.copy(), outcome(interpreter.invoke), outcome(interpreter.allocate_tensors)
    del held
    yield interpreter.invoke(), result().copy(), outcome(interpreter.tensor(999))


@program
def resizing(module, zoo):
    interpreter, x, y = started(module, zoo("tiny_ad_f32.tflite"))
    for batch in (3, 1, 7, 7):
        interpreter.resize_tensor_input(x["index"], [batch, 640], strict=True)
        yield interpreter.get_input_details(), batch == 3 and outcome(interpreter.invoke)
        interpreter.allocate_tensors()
        yield interpreter.get_output_details()
        interpreter.set_tensor(x["index"], noise(interpreter.get_input_details()[0]))
        interpreter.invoke()
        yield interpreter.get_tensor(y["index"])
    yield outcome(interpreter.resize_tensor_input, x["index"], [1, 320], strict=True)
    yield outcome(interpreter.resize_tensor_input, x["index"], [[1, 640]])
    yield outcome(interpreter.resize_tensor_input, 999, [1, 640])
    interpreter.resize_tensor_input(x["index"], [1, 641])
    yield outcome(interpreter.allocate_tensors), outcome(interpreter.invoke)


@program
def inner_tensors(module, zoo):
    # LiteRT must be asked to keep them. We must not need to be.
    options = {"experimental_op_resolver_type": module.OpResolverType.BUILTIN_REF}
    options["experimental_preserve_all_tensors"] = module is not ours
    for model in (zoo("dtln_1_f32.tflite"), accumulator()):
        interpreter, *_ = started(module, model, **options)
        operators = interpreter._get_ops_details()
        inner = [op["outputs"][0] for op in operators if op["result_types"][:1] == [np.float32]]
        for step, wanted in enumerate((inner[:1], inner[:1], inner)):
            for x in interpreter.get_input_details():
                interpreter.set_tensor(x["index"], noise(x, step))
            interpreter.invoke()
            interpreter.set_tensor(x["index"], noise(x, 9))
            yield [interpreter.get_tensor(index) for index in wanted]


@program
def variable_tensors(module, zoo):
    interpreter, x, y = started(module, zoo("micro_mnist_lstm_f32.tflite"))
    states = interpreter._get_op_details(0)["inputs"][18:20]
    for step in range(4):
        if step == 2:
            interpreter.reset_all_variables()
        if step == 3:
            interpreter.set_tensor(states[1], np.ones((1, 20), np.float32))
        interpreter.set_tensor(x["index"], noise(x) / 9)
        interpreter.invoke()
        yield [interpreter.get_tensor(index) for index in (y["index"], *states)]


@program
def signatures(module, zoo):
    interpreter = module.Interpreter(model_content=accumulator())
    yield interpreter.get_signature_list(), interpreter._get_full_signature_list()
    yield outcome(interpreter.get_signature_runner), outcome(interpreter.get_signature_runner, "no")
    add, scale = map(interpreter.get_signature_runner, ("add", "scale"))
    x = np.float32([2, 3, 4])
    yield add(x=x), add(x=x), outcome(add, y=x), outcome(add), outcome(add, x=x.astype(int))
    yield add.get_input_details(), add.get_output_details()
    yield scale(x=x), add(x=x)
    interpreter.reset_all_variables()
    yield add(x=x)


@program
def failing_on_data(module, zoo):
    model = OneOperator("GATHER", [given(np.float32([5, 6, 7])), given_ints([0])], ["float32"])
    interpreter, x, y = started(module, model.to_bytes())
    for index in (3, 1):
        interpreter.set_tensor(x["index"], model.feeds[0])
        interpreter.set_tensor(1, np.int32([index]))
        yield outcome(interpreter.invoke)
    yield interpreter.get_tensor(y["index"])


@program
def axis_from_data(module, zoo):
    model = OneOperator("SUM", [given(np.eye(2, 3, dtype="f")), given_ints([0])], ["float32"])
    interpreter, x, y = started(module, model.to_bytes())
    for axis in (1, 0):
        interpreter.set_tensor(x["index"], model.feeds[0])
        interpreter.set_tensor(1, np.int32([axis]))
        interpreter.invoke()
        yield interpreter.get_tensor(y["index"]), interpreter.get_output_details()


@program
def resizing_the_output_too(module, zoo):
    interpreter, x, y = started(module, zoo("tiny_ad_f32.tflite"))
    for shape in ([3, 640], [5]):
        interpreter.resize_tensor_input(x["index"], [3, 640])
        interpreter.resize_tensor_input(y["index"], shape)
        yield interpreter.get_output_details(), outcome(interpreter.invoke)
        interpreter.allocate_tensors()
        yield interpreter.get_output_details()


@program
def scalars(module, zoo):
    model = OneOperator("NEG", [given(np.array(2, "f"))], ["float32"])
    interpreter, x, y = started(module, model.to_bytes())
    interpreter.set_tensor(x["index"], model.feeds[0])
    interpreter.invoke()
    yield interpreter.get_tensor(y["index"])
    yield module.Interpreter(model_content=sharing(a=(7, False))).get_signature_runner("a")(
        x=model.feeds[0]
    )


@program
def compiled_descriptions(module, zoo):
    load = module.CompiledModel
    for model in (load.from_file(str(zoo("dtln_1_f32.tflite"))), load.from_buffer(accumulator())):
        yield model.get_signature_list(), [*map(model.get_signature_index, ("", "scale"))]
        for at in range(model.get_num_signatures()):
            yield (signature := model.get_signature_by_index(at))
            yield model.get_input_tensor_details(key := signature["key"])
            yield model.get_output_tensor_details(key), model.get_output_buffer_requirements(1, at)
            yield [x.get_tensor_details() for x in model.create_input_buffers(at)]
        yield outcome(model.get_input_tensor_details, "no")
        yield outcome(model.create_input_buffer_by_name, key, "no")
    yield outcome(load.from_file, "no such file"), outcome(load.from_buffer, b"this is not a model")
    yield outcome(load.from_buffer, accumulator(), module.HardwareAccelerator.NPU)
    both = {"hardware_accel": module.HardwareAccelerator.CPU, "options": module.Options()}
    yield outcome(load.from_buffer, accumulator(), **both)


@program
def compiled_signatures(module, zoo):
    options = module.Options(cpu_options=module.CpuOptions(num_threads=2))
    with module.CompiledModel.from_buffer(accumulator(), options=options) as model:
        (x := model.create_input_buffer_by_name("add", "x")).write(np.float32([2, 3, 4]))
        outputs = {y: model.create_output_buffer_by_name("add", y) for y in ("total", "negated")}
        for key in ("add", "scale", "add"):
            model.run_by_name(key, {"x": x}, outputs)
            yield [y.read(3, np.float32) for y in outputs.values()]
        yield (
            outcome(model.run_by_name, "add", {"x": x}, {}),
            outcome(model.run_by_index, 0, [], []),
        )
    x.write(np.int32([1]))
    yield x.read(8, np.uint8), outcome(x.read, 4, np.float32)
    yield [outcome(x.write, wrong) for wrong in (np.ones(4, "f"), np.ones(1), [1.0])]
    x.destroy()
    yield module.TensorBuffer.create_from_host_memory(np.ones((2, 3), "f")).get_tensor_details()


@program
def compiled_resizing(module, zoo):
    model = module.CompiledModel.from_file(str(zoo("tiny_ad_f32.tflite")))
    for batch in (3, 1):
        model.resize_input_tensor(0, [batch, 640])
        (x,), (y,) = model.create_input_buffers(0), model.create_output_buffers(0)
        x.write(noise(x.get_tensor_details()))
        model.run_by_index(0, [x], [y])
        yield y.get_tensor_details(), y.read(batch * 640, np.float32)
    yield outcome(model.resize_input_tensor, 0, [1, 320])


@pytest.mark.parametrize("run", PROGRAMS)
def test_a_program_sees_what_it_sees_with_litert(run, zoo):
    theirs = litert("compiled_model" if run.__name__.startswith("compiled") else "interpreter")
    assert_same(list(run(ours, zoo)), list(run(theirs, zoo)), "step")


@pytest.mark.parametrize(
    "name", sorted({*ours.__all__} - {"IntelOpenVinoOptions", "QualcommOptions"})
)
def test_the_interface_is_litert_s(name):
    def parameters(function):
        return [x for x in inspect.signature(function).parameters if x != "exception"]

    found = getattr(ours, name)
    theirs = getattr(litert("interpreter"), name, None) or getattr(litert("compiled_model"), name)
    if isinstance(theirs, enum.EnumType):
        assert {k: x.value for k, x in found.__members__.items()} == {
            k: x.value for k, x in theirs.__members__.items()
        }
        return
    if name not in ("CompiledModel", "Environment", "TensorBuffer"):  # Those take native handles.
        assert parameters(found) in (parameters(theirs), ["custom_op_registerers", "options"])
    for member, expected in inspect.getmembers(theirs, inspect.isroutine):
        if not member.startswith("_"):
            assert parameters(getattr(found, member)) == parameters(expected), member


def test_a_buffer_over_an_array_shares_its_memory():
    x, y, negated = np.float32([2, 3, 4]), np.zeros(3, "f"), np.zeros(3, "f")
    buffers = [*map(ours.TensorBuffer.create_from_host_memory, (x, y, negated))]
    ours.CompiledModel.from_buffer(accumulator()).run_by_index(0, buffers[:1], buffers[1:])
    assert y.tolist() == [3, 5, 7]


def test_resizing_on_every_call_compiles_once():
    model = OneOperator("TANH", [given(np.zeros((1, 4), "f"))], ["float32"])
    interpreter, x, y = started(ours, model.to_bytes())
    compiled = []
    for length in (5, 9, 300, 4):
        value = np.linspace(-1, 1, length, dtype="f")[None]
        interpreter.resize_tensor_input(x["index"], value.shape)
        interpreter.allocate_tensors()
        interpreter.set_tensor(x["index"], value)
        interpreter.invoke()
        np.testing.assert_allclose(interpreter.get_tensor(y["index"]), np.tanh(value), atol=1e-6)
        compiled.append(code.counts.compiled)
    assert len(set(compiled)) == 1


@pytest.mark.parametrize("caught", [ValueError, OSError, lw.Error])
def test_a_program_that_tries_a_delegate_can_fall_back(caught):
    with pytest.raises(caught, match="no delegates"):
        ours.load_delegate("libedgetpu.so.1")
