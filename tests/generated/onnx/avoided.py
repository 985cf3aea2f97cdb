"""Where ONNX Runtime is no judge: it is at odds with itself, or plainly breaks the spec.

docs/onnx.md says what lanewise does in each case.
"""

#: Whether a NaN wins depends on where it lies: [1, NaN, 3] gives 3, and [1, 3, 2, NaN] gives 3 from
#: ReduceMax but NaN from GlobalMaxPool. And the maximum of only -inf is finite in some kernels.
_MAXIMA = {"GlobalMaxPool", "Hardmax", "MaxPool", "ReduceLogSumExp", "ReduceMax", "ReduceMin"}


def reason_to_avoid(draft, operator, dtype, attributes):
    """Why this node is to be left out of `draft`, or None. `dtype` is its first operand's."""
    if operator in _MAXIMA and dtype.kind == "f" and not draft.is_finite:
        return "a maximum of NaN or of infinities"
    if operator == "InstanceNormalization" and dtype == "float16":
        return "it crashes on an empty image"
    is_dilated = max(attributes.get("dilations", [1])) > 1
    if operator.endswith("Pool") and is_dilated and "SAME" in attributes.get("auto_pad", ""):
        return "it pads as if there were no dilation, and so gives too few results"
    return None
