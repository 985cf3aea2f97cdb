"""Branches, loops, calls and resource variables."""

from collections.abc import Callable, Sequence

from lanewise.base.errors import ModelError, UnsupportedError
from lanewise.formats.tflite.call import Call, translates
from lanewise.formats.tflite.operators.random import COUNTER, RANDOM_OPERATORS
from lanewise.formats.tflite.scope import Handle, Value
from lanewise.formats.tflite.variables import Key, Variables, resource_key
from lanewise.graph import Builder, Tensor
from lanewise.ops.subgraphs import Trip, branch, repeat


@translates("VAR_HANDLE", inputs=0)
def var_handle(call: Call) -> Handle:
    return Handle(_initialised(call, resource_key(call.scope.file, call.operator)))


def _initialised(call: Call, key: Key) -> Key:
    """Signatures share their variables, so the CALL_ONCE that sets one may be in another."""
    variables = call.scope.variables
    if key not in variables.initial and key in variables.initialisers:
        for each, value in call.scope.initialise(variables.initialisers[key]).items():
            variables.initial.setdefault(each, value)
    return key


def _resource(call: Call) -> Key:
    handle = call.scope.value(call.index(0))
    if not isinstance(handle, Handle):
        raise ModelError(f"input 0 must be a resource, but is {handle.dtype}")
    return handle.key


@translates("READ_VARIABLE", inputs=1)
def read_variable(call: Call) -> Tensor:
    return call.scope.variables.read(_resource(call), call.stored_output())


@translates("ASSIGN_VARIABLE", inputs=2)
def assign_variable(call: Call) -> list[Tensor]:
    call.scope.variables.assign(_resource(call), call.raw(1), call.stored(1))
    return []


@translates("CALL_ONCE", inputs=0)
def call_once(call: Call) -> list[Tensor]:
    """What the initialiser assigns is where the variables start."""
    variables = call.scope.variables
    for key, value in call.scope.initialise(call["init_subgraph_index"]).items():
        if key not in variables.before:
            variables.initial[key] = value
    return []


def _operands(call: Call, first: int = 0) -> list[Value]:
    return [call.scope.value(call.index(position)) for position in call.positions[first:]]


@translates("STABLEHLO_COMPOSITE", inputs=None)
def composite(call: Call) -> list[Value]:
    """A named function, with a subgraph that spells it out."""
    subgraph = call["decomposition_subgraph_index"]
    return call.scope.call(subgraph, _operands(call), call.builder, call.scope.variables)


def _changing_variables(call: Call, operands: Sequence[Value]) -> list[Key]:
    """The variables that the operator's subgraphs may assign. They go in and out as values."""
    file, variables = call.scope.file, call.scope.variables
    resources = [operand.key for operand in operands if isinstance(operand, Handle)]
    tensors: list[Key] = []
    assigns = False
    for index in (i for callee in file.callees(call.operator) for i in file.reached_from(callee)):
        subgraph = file.model.subgraphs[index]
        likes = {at: tensor for at, tensor in enumerate(subgraph.tensors) if tensor.is_variable}
        for operator in subgraph.operators:
            kind = file.kind(operator)
            assigns |= kind == "ASSIGN_VARIABLE"
            if kind == "VAR_HANDLE":
                resources.append(_initialised(call, resource_key(file, operator)))
            elif kind in RANDOM_OPERATORS:
                likes.update(dict.fromkeys(operator.outputs, COUNTER))
        for at, like in likes.items():
            variables.declare((index, at), like)
            tensors.append((index, at))
    known = [key for key in resources if key in variables.initial and key not in variables.frozen]
    return list(dict.fromkeys(tensors + known * assigns))


def _leaving(
    call: Call, results: Sequence[Value], inner: Variables, keys: Sequence[Key]
) -> list[Tensor]:
    """What comes out of a branch or a trip: its results, and then the variables."""
    if set(inner.assigned).difference(keys, call.scope.variables.assigned):
        raise UnsupportedError("a variable that is first assigned inside a branch or loop")
    return [*_tensors(results), *(inner[key] for key in keys)]


def _tensors(values: Sequence[Value]) -> list[Tensor]:
    tensors = [value for value in values if isinstance(value, Tensor)]
    if len(tensors) < len(values):
        raise UnsupportedError("a resource that is chosen while the model runs")
    return tensors


def _without_variables(
    values: Sequence[Tensor], variables: Variables, keys: Sequence[Key]
) -> Sequence[Tensor]:
    """Assigns the last values to their variables, and gives the others."""
    count = len(values) - len(keys)
    variables.assigned.update(zip(keys, values[count:], strict=True))
    return values[:count]


@translates("IF", inputs=None)
def if_else(call: Call) -> Sequence[Tensor]:
    scope, operands = call.scope, _operands(call, first=1)
    keys = _changing_variables(call, operands)

    def arm(subgraph: int) -> Callable[[Builder], Sequence[Tensor]]:
        def build(builder: Builder) -> Sequence[Tensor]:
            variables = scope.variables.branched()
            results = scope.call(subgraph, operands, builder, variables)
            count = len(call.operator.outputs)
            call.require(len(results) == count, f"subgraph {subgraph} must give {count} outputs")
            return _leaving(call, results, variables, keys)

        return build

    arms = arm(call["then_subgraph_index"]), arm(call["else_subgraph_index"])
    return _without_variables(branch(call.builder, call.raw(0), *arms), scope.variables, keys)


@translates("WHILE", inputs=None)
def while_loop(call: Call) -> list[Value]:
    scope, operands = call.scope, _operands(call)
    body = scope.file.model.subgraphs[call["body_subgraph_index"]]
    fits = len(body.inputs) == len(body.outputs) == len(operands)
    call.require(fits, f"its body must take and give {len(operands)} values")
    keys = _changing_variables(call, operands)
    # What the body hands on untouched is not carried, so that weights stay constants.
    changing = [at for at, index in enumerate(body.inputs) if body.outputs[at] != index]

    def all_values(carried: Sequence[Tensor], variables: Variables) -> list[Value]:
        changed = dict(zip(changing, _without_variables(carried, variables, keys), strict=True))
        return [changed.get(at, operand) for at, operand in enumerate(operands)]

    def goes_on(builder: Builder, values: Sequence[Value], variables: Variables) -> Tensor:
        results = _tensors(scope.call(call["cond_subgraph_index"], values, builder, variables))
        call.require(len(results) == 1, f"its condition gives {len(results)} values, not 1")
        return results[0]

    def trip(builder: Builder, _: Tensor, carried: Sequence[Tensor]) -> Trip:
        variables = scope.variables.branched()
        values = all_values(carried, variables)
        values = scope.call(call["body_subgraph_index"], values, builder, variables)
        condition = goes_on(builder, values, variables)
        return Trip(_leaving(call, [values[at] for at in changing], variables, keys), condition)

    condition = goes_on(call.builder, operands, scope.variables)
    first = _leaving(call, [operands[at] for at in changing], scope.variables, keys)
    return all_values(repeat(call.builder, trip, first, condition=condition), scope.variables)
