"""Where ONNX Runtime is no judge: it is at odds with itself, plainly breaks the spec, or crashes.

docs/onnx-differences.md says what lanewise does in each case.
"""

_MAXIMA = {"GlobalMaxPool", "Hardmax", "MaxPool", "ReduceLogSumExp", "ReduceMax", "ReduceMin"}
_SUMS = {"Einsum", "ReduceL1", "ReduceL2", "ReduceMean", "ReduceSum", "ReduceSumSquare"}
#: A file that has one of these is not run on empty inputs, which would end the process.
CRASHING_IF_EMPTY = {
    *("Einsum", "GRU", "GroupNormalization", "InstanceNormalization", "LSTM", "RNN", "Unique"),
}


def reason_to_avoid(draft, operator, dtype, attributes):
    """Why this node is to be left out of `draft`, or None. `dtype` is its first operand's."""
    is_float, is_wide = dtype.kind == "f", draft.palette in ("wide", "spike")
    if is_float and not draft.is_finite:
        if operator in _MAXIMA or attributes.get("reduction") in ("max", "min"):
            return "a NaN wins or not by where it lies, and the maximum of only -inf may be finite"
        if operator == "NonMaxSuppression":
            return "it sorts by a comparison that a NaN makes inconsistent"
        if operator in ("GRU", "LSTM", "RNN"):
            return "its gates turn a NaN into a number"
        if operator in ("DynamicQuantizeLinear", "QuantizeLinear"):
            return "the integer for a NaN is whatever the CPU's instructions give"
        if operator in ("GridSample", "Resize", "Upsample") and attributes["mode"] != "nearest":
            return "some of its kernels multiply a neighbour by a weight of zero, and some do not"
        if operator == "LogSoftmax" and dtype == "float64":
            return "beside an infinity it gives -inf, but NaN in float32"
    if operator == "LRN" and (is_wide or not draft.is_finite):
        return "it keeps a running sum across channels, so a large one spoils all the later ones"
    if not is_float and is_wide and operator in {*_SUMS, "Shrink"}:
        return "it rounds large integers to floats on the way, and saturates"
    if not is_float and operator == "ReduceLogSumExp":
        return "it rounds each exponential to an integer"
    if dtype == "float16" and operator == "MeanVarianceNormalization":
        return "its epsilon is zero in float16"
    is_dilated = max(attributes.get("dilations", [1])) > 1
    if operator.endswith("Pool") and is_dilated and "SAME" in attributes.get("auto_pad", ""):
        return "it pads as if there were no dilation, and so gives too few results"
    return None
