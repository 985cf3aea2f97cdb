"""The builtin operators' codes and options."""

from typing import NamedTuple

from lanewise.formats.tflite.flatbuffer import Array, Scalar, Scalars, Slot, String, Table

#: The builtin operators. Each one's code is its position.
BUILTINS = """
ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE
EMBEDDING_LOOKUP FLOOR FULLY_CONNECTED HASHTABLE_LOOKUP L2_NORMALIZATION L2_POOL_2D
LOCAL_RESPONSE_NORMALIZATION LOGISTIC LSH_PROJECTION LSTM MAX_POOL_2D MUL RELU RELU_N1_TO_1 RELU6
RESHAPE RESIZE_BILINEAR RNN SOFTMAX SPACE_TO_DEPTH SVDF TANH CONCAT_EMBEDDINGS SKIP_GRAM CALL CUSTOM
EMBEDDING_LOOKUP_SPARSE PAD UNIDIRECTIONAL_SEQUENCE_RNN GATHER BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND
TRANSPOSE MEAN SUB DIV SQUEEZE UNIDIRECTIONAL_SEQUENCE_LSTM STRIDED_SLICE BIDIRECTIONAL_SEQUENCE_RNN
EXP TOPK_V2 SPLIT LOG_SOFTMAX DELEGATE BIDIRECTIONAL_SEQUENCE_LSTM CAST PRELU MAXIMUM ARG_MAX
MINIMUM LESS NEG PADV2 GREATER GREATER_EQUAL LESS_EQUAL SELECT SLICE SIN TRANSPOSE_CONV
SPARSE_TO_DENSE TILE EXPAND_DIMS EQUAL NOT_EQUAL LOG SUM SQRT RSQRT SHAPE POW ARG_MIN FAKE_QUANT
REDUCE_PROD REDUCE_MAX PACK LOGICAL_OR ONE_HOT LOGICAL_AND LOGICAL_NOT UNPACK REDUCE_MIN FLOOR_DIV
REDUCE_ANY SQUARE ZEROS_LIKE FILL FLOOR_MOD RANGE RESIZE_NEAREST_NEIGHBOR LEAKY_RELU
SQUARED_DIFFERENCE MIRROR_PAD ABS SPLIT_V UNIQUE CEIL REVERSE_V2 ADD_N GATHER_ND COS WHERE RANK ELU
REVERSE_SEQUENCE MATRIX_DIAG QUANTIZE MATRIX_SET_DIAG ROUND HARD_SWISH IF WHILE
NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 SCATTER_ND SELECT_V2 DENSIFY SEGMENT_SUM BATCH_MATMUL
PLACEHOLDER_FOR_GREATER_OP_CODES CUMSUM CALL_ONCE BROADCAST_TO RFFT2D CONV_3D IMAG REAL COMPLEX_ABS
HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE REDUCE_ALL CONV_3D_TRANSPOSE VAR_HANDLE
READ_VARIABLE ASSIGN_VARIABLE BROADCAST_ARGS RANDOM_STANDARD_NORMAL BUCKETIZE RANDOM_UNIFORM
MULTINOMIAL GELU DYNAMIC_UPDATE_SLICE RELU_0_TO_1 UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_MAX
UNSORTED_SEGMENT_SUM ATAN2 UNSORTED_SEGMENT_MIN SIGN BITCAST BITWISE_XOR RIGHT_SHIFT
STABLEHLO_LOGISTIC STABLEHLO_ADD STABLEHLO_DIVIDE STABLEHLO_MULTIPLY STABLEHLO_MAXIMUM
STABLEHLO_RESHAPE STABLEHLO_CLAMP STABLEHLO_CONCATENATE STABLEHLO_BROADCAST_IN_DIM
STABLEHLO_CONVOLUTION STABLEHLO_SLICE STABLEHLO_CUSTOM_CALL STABLEHLO_REDUCE STABLEHLO_ABS
STABLEHLO_AND STABLEHLO_COSINE STABLEHLO_EXPONENTIAL STABLEHLO_FLOOR STABLEHLO_LOG STABLEHLO_MINIMUM
STABLEHLO_NEGATE STABLEHLO_OR STABLEHLO_POWER STABLEHLO_REMAINDER STABLEHLO_RSQRT STABLEHLO_SELECT
STABLEHLO_SUBTRACT STABLEHLO_TANH STABLEHLO_SCATTER STABLEHLO_COMPARE STABLEHLO_CONVERT
STABLEHLO_DYNAMIC_SLICE STABLEHLO_DYNAMIC_UPDATE_SLICE STABLEHLO_PAD STABLEHLO_IOTA
STABLEHLO_DOT_GENERAL STABLEHLO_REDUCE_WINDOW STABLEHLO_SORT STABLEHLO_WHILE STABLEHLO_GATHER
STABLEHLO_TRANSPOSE DILATE STABLEHLO_RNG_BIT_GENERATOR REDUCE_WINDOW STABLEHLO_COMPOSITE
STABLEHLO_SHIFT_LEFT STABLEHLO_CBRT STABLEHLO_CASE
""".split()  # noqa: SIM905

SAME, VALID = 0, 1
#: The fused activations. Each one's code is its position.
ACTIVATIONS = ("NONE", "RELU", "RELU_N1_TO_1", "RELU6", "TANH", "SIGN_BIT")


class Options(NamedTuple):
    """A member of one of the two unions that hold an operator's options."""

    member: int
    table: Table
    in_second_union: bool = False


def _options(member: int, /, **slots: Slot) -> Options:
    return Options(member, Table(slots))


def _later(member: int, /, **slots: Slot) -> Options:
    return Options(member, Table(slots), in_second_union=True)


FLAG, SET_FLAG = Slot(Scalar("?"), False), Slot(Scalar("?"), True)
ENUM, INT, LONG = Slot(Scalar("b"), 0), Slot(Scalar("i"), 0), Slot(Scalar("q"), 0)
ONE, FLOAT = Slot(Scalar("i"), 1), Slot(Scalar("f"), 0.0)
INTS, FLOATS, TEXT = Slot(Scalars("i"), ()), Slot(Scalars("f"), ()), Slot(String(), "")
BYTES, LONGS = Slot(Array("B")), Slot(Scalars("q"), ())

_FUSED = {"fused_activation_function": ENUM}
_STRIDED = {"padding": ENUM, "stride_w": INT, "stride_h": INT}
_DILATED = {"dilation_w_factor": ONE, "dilation_h_factor": ONE}
_CLIPPED = {**_FUSED, "cell_clip": FLOAT, "proj_clip": FLOAT}
_HYBRID = {"asymmetric_quantize_inputs": FLAG}

# fmt: off
_BY_OPERATORS = {
    "CONV_2D": _options(1, **_STRIDED, **_FUSED, **_DILATED, quantized_bias_type=ENUM),
    "DEPTHWISE_CONV_2D": _options(2, **_STRIDED, depth_multiplier=INT, **_FUSED, **_DILATED),
    "LSH_PROJECTION": _options(4, type=ENUM),
    "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D":
        _options(5, **_STRIDED, filter_width=INT, filter_height=INT, **_FUSED),
    "SVDF": _options(6, rank=INT, **_FUSED, **_HYBRID),
    "RNN": _options(7, **_FUSED, **_HYBRID),
    "FULLY_CONNECTED": _options(
        8, **_FUSED, weights_format=ENUM, keep_num_dims=FLAG, **_HYBRID, quantized_bias_type=ENUM,
        quant_spec=BYTES,
    ),
    "SOFTMAX": _options(9, beta=FLOAT),
    "CONCATENATION": _options(10, axis=INT, **_FUSED),
    "ADD": _options(11, **_FUSED, pot_scale_int16=SET_FLAG),
    "L2_NORMALIZATION": _options(12, **_FUSED),
    "LOCAL_RESPONSE_NORMALIZATION": _options(13, radius=INT, bias=FLOAT, alpha=FLOAT, beta=FLOAT),
    "LSTM": _options(14, **_CLIPPED, kernel_type=ENUM, **_HYBRID),
    "RESIZE_BILINEAR":
        _options(15, new_height=INT, new_width=INT, align_corners=FLAG, half_pixel_centers=FLAG),
    "RESHAPE": _options(17, new_shape=INTS),
    "SPACE_TO_DEPTH": _options(19, block_size=INT),
    "EMBEDDING_LOOKUP_SPARSE": _options(20, combiner=ENUM),
    "MUL": _options(21, **_FUSED),
    "GATHER": _options(23, axis=INT, batch_dims=INT),
    "MEAN SUM REDUCE_PROD REDUCE_MAX REDUCE_MIN REDUCE_ANY REDUCE_ALL":
        _options(27, keep_dims=FLAG),
    "SUB": _options(28, **_FUSED, pot_scale_int16=SET_FLAG),
    "DIV": _options(29, **_FUSED),
    "SQUEEZE": _options(30, squeeze_dims=INTS),
    "UNIDIRECTIONAL_SEQUENCE_RNN": _options(31, time_major=FLAG, **_FUSED, **_HYBRID),
    "STRIDED_SLICE": _options(
        32, begin_mask=INT, end_mask=INT, ellipsis_mask=INT, new_axis_mask=INT,
        shrink_axis_mask=INT, offset=FLAG,
    ),
    "SPLIT": _options(35, num_splits=INT),
    "CAST": _options(37, in_data_type=ENUM, out_data_type=ENUM),
    "ARG_MAX": _options(40, output_type=ENUM),
    "TRANSPOSE_CONV": _options(49, **_STRIDED, **_FUSED, quantized_bias_type=ENUM),
    "SPARSE_TO_DENSE": _options(50, validate_indices=FLAG),
    "SHAPE": _options(55, out_type=ENUM),
    "ARG_MIN": _options(57, output_type=ENUM),
    "FAKE_QUANT": _options(58, min=FLOAT, max=FLOAT, num_bits=INT, narrow_range=FLAG),
    "PACK": _options(59, values_count=INT, axis=INT),
    "ONE_HOT": _options(61, axis=INT),
    "UNPACK": _options(64, num=INT, axis=INT),
    "BIDIRECTIONAL_SEQUENCE_LSTM":
        _options(69, **_CLIPPED, merge_outputs=FLAG, time_major=SET_FLAG, **_HYBRID),
    "BIDIRECTIONAL_SEQUENCE_RNN":
        _options(70, time_major=FLAG, **_FUSED, merge_outputs=FLAG, **_HYBRID),
    "UNIDIRECTIONAL_SEQUENCE_LSTM":
        _options(71, **_CLIPPED, time_major=FLAG, **_HYBRID, diagonal_recurrent_tensors=FLAG),
    "RESIZE_NEAREST_NEIGHBOR": _options(74, align_corners=FLAG, half_pixel_centers=FLAG),
    "LEAKY_RELU": _options(75, alpha=FLOAT),
    "MIRROR_PAD": _options(77, mode=ENUM),
    "SPLIT_V": _options(79, num_splits=INT),
    "UNIQUE": _options(80, idx_out_type=Slot(Scalar("b"), 2)),
    "REVERSE_SEQUENCE": _options(87, seq_dim=INT, batch_dim=INT),
    "IF": _options(92, then_subgraph_index=INT, else_subgraph_index=INT),
    "WHILE": _options(93, cond_subgraph_index=INT, body_subgraph_index=INT),
    "DEPTH_TO_SPACE": _options(94, block_size=INT),
    "BATCH_MATMUL": _options(101, adj_x=FLAG, adj_y=FLAG, **_HYBRID),
    "CUMSUM": _options(102, exclusive=FLAG, reverse=FLAG),
    "CALL_ONCE": _options(103, init_subgraph_index=INT),
    "CONV_3D CONV_3D_TRANSPOSE": _options(
        106, padding=ENUM, stride_d=INT, stride_w=INT, stride_h=INT, **_FUSED,
        dilation_d_factor=ONE, **_DILATED,
    ),
    "VAR_HANDLE": _options(111, container=TEXT, shared_name=TEXT),
    "RANDOM_UNIFORM RANDOM_STANDARD_NORMAL MULTINOMIAL": _options(114, seed=LONG, seed2=LONG),
    "BUCKETIZE": _options(115, boundaries=FLOATS),
    "GELU": _options(116, approximate=FLAG),
    "STABLEHLO_SCATTER": _later(
        7, indices_are_sorted=FLAG, update_window_dims=LONGS, inserted_window_dims=LONGS,
        scatter_dims_to_operand_dims=LONGS, index_vector_dim=LONG, unique_indices=FLAG,
        update_computation_subgraph_index=INT,
    ),
    "STABLEHLO_PAD":
        _later(10, edge_padding_low=LONGS, edge_padding_high=LONGS, interior_padding=LONGS),
    "STABLEHLO_REDUCE_WINDOW": _later(
        13, window_dimensions=LONGS, window_strides=LONGS, base_dilations=LONGS,
        window_dilations=LONGS, padding=LONGS, body_subgraph_index=INT,
    ),
    "STABLEHLO_GATHER": _later(
        16, offset_dims=LONGS, collapsed_slice_dims=LONGS, start_index_map=LONGS,
        index_vector_dim=LONG, slice_sizes=LONGS, indices_are_sorted=FLAG,
    ),
    "REDUCE_WINDOW": _later(20, reduce_function=INT),
    "STABLEHLO_COMPOSITE": _later(
        21, name=TEXT, decomposition_subgraph_index=INT, composite_attributes=BYTES,
        composite_attributes_format=ENUM, version=INT,
    ),
}
# fmt: on

#: The options of each operator that has any.
OPTIONS = {name: options for names, options in _BY_OPERATORS.items() for name in names.split()}
