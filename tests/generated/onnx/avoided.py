"""Where ONNX Runtime is no judge: it is at odds with itself, or plainly breaks the spec.

docs/onnx.md says what lanewise does in each case.
"""

#: Whether a NaN wins depends on where it lies: [1, NaN, 3] gives 3, and [1, 3, 2, NaN] gives 3 from
#: ReduceMax but NaN from GlobalMaxPool. And the maximum of only -inf is finite in some kernels.
_MAXIMA = {"GlobalMaxPool", "Hardmax", "MaxPool", "ReduceLogSumExp", "ReduceMax", "ReduceMin"}
_SUMS = {f"Reduce{x}" for x in ("L1", "L2", "LogSum", "LogSumExp", "Mean", "Sum", "SumSquare")}


def reason_to_avoid(draft, operator, dtype, attributes):
    """Why this node is to be left out of `draft`, or None. `dtype` is its first operand's."""
    is_wide = draft.palette in ("wide", "spike")
    if operator in _MAXIMA and dtype.kind == "f" and not draft.is_finite:
        return "a maximum of NaN or of infinities"
    if operator == "InstanceNormalization" and dtype == "float16":
        return "it crashes on an empty image"
    if operator in ("GRU", "LSTM", "RNN") and not draft.is_finite:
        return "its gates turn a NaN into a number"
    if operator == "LRN" and (is_wide or not draft.is_finite):
        return "it keeps a running sum across channels, so a large one spoils all the later ones"
    if operator in _SUMS and dtype.kind != "f" and is_wide:
        return "its integer reductions saturate, and round to float64 on the way"
    is_dilated = max(attributes.get("dilations", [1])) > 1
    if operator.endswith("Pool") and is_dilated and "SAME" in attributes.get("auto_pad", ""):
        return "it pads as if there were no dilation, and so gives too few results"
    return None
