"""What is known about operators. One that is not listed here gets no shortcut."""

from collections.abc import Iterable


def words_of(operators: Iterable[bytes]) -> list[bytes]:
    """How the file spells operators: without their domain."""
    return [operator.rpartition(b".")[2] for operator in operators]


def _each(names: str, *positions: int, domain: str = "") -> dict[bytes, tuple[int, ...]]:
    return dict.fromkeys(((domain + name).encode() for name in names.split()), positions)


REDUCTIONS = _each(
    """ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd
    ReduceSum ReduceSumSquare""",
    1,
)

# Operators whose output shapes and cost follow from the shapes of their inputs, and from the
# values of the inputs at these positions.
SIZED_BY: dict[bytes, tuple[int, ...]] = {
    **_each(
        """Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh AveragePool BatchNormalization
        BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast CastLike Ceil Celu Clip Concat
        Constant Conv ConvInteger ConvTranspose Cos Cosh CumSum DepthToSpace DequantizeLinear Div
        DynamicQuantizeLinear Einsum Elu Equal Erf Exp Flatten Floor Gather GatherElements GatherND
        Gelu Gemm GlobalAveragePool GlobalMaxPool Greater GreaterOrEqual GroupNormalization
        HardSigmoid HardSwish Hardmax Identity InstanceNormalization IsInf IsNaN LayerNormalization
        LeakyRelu Less LessOrEqual Log LogSoftmax LpNormalization MatMul MatMulInteger Max MaxPool
        Mean Min Mish Mod Mul Neg Not Or PRelu Pow QLinearConv QLinearMatMul QuantizeLinear
        Reciprocal Relu Round ScatterElements ScatterND Selu Shape Sigmoid Sign Sin Sinh Size
        Softmax Softplus Softsign SpaceToDepth Sqrt Sub Sum Tan Tanh TfIdfVectorizer Transpose
        Trilu Where Xor"""
    ),
    **REDUCTIONS,
    **_each("Expand OneHot Reshape Split Squeeze Tile TopK Unsqueeze", 1),
    **_each("ConstantOfShape If", 0),
    **_each("GRU LSTM RNN", 4),
    **_each("Pad", 1, 3),
    **_each("Range", 0, 1, 2),
    **_each("Resize Slice", 1, 2, 3, 4),
    **_each(
        """ArrayFeatureExtractor Binarizer CategoryMapper FeatureVectorizer Imputer LabelEncoder
        LinearClassifier LinearRegressor Normalizer OneHotEncoder SVMClassifier SVMRegressor Scaler
        TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor ZipMap""",
        domain="ai.onnx.ml.",
    ),
    **_each(
        """BiasGelu DynamicQuantizeMatMul FastGelu FusedConv FusedGemm FusedMatMul Gelu
        MatMulIntegerToFloat MatMulNBits QGemm QuickGelu SkipLayerNormalization""",
        domain="com.microsoft.",
    ),
}

# Operators that never read their input's elements.
SHAPE_READERS = (b"Shape", b"Size")

# Operators that repeat a subgraph.
LOOPS = _each("Loop Scan SequenceMap") | _each(
    "BeamSearch GreedySearch Sampling WhisperBeamSearch", domain="com.microsoft."
)

# Operators that are made to update a cache in place, as (input position, output position).
UPDATES_IN_PLACE: dict[bytes, tuple[tuple[int, int], ...]] = {
    b"TensorScatter": ((0, 0),),
    b"com.microsoft.DecoderMaskedMultiHeadAttention": ((5, 1), (6, 2)),
    b"com.microsoft.GroupQueryAttention": ((3, 1), (4, 2)),
    b"com.microsoft.SparseAttention": ((3, 1), (4, 2)),
}

# Operators with which requests cannot share a run: why, and the inputs and outputs that it takes.
UNBATCHABLE: dict[bytes, tuple[str, int, int]] = {
    name: (reason, inputs, outputs)
    for names, reason, inputs, outputs in (
        ("RandomNormal RandomNormalLike RandomUniform RandomUniformLike", "is random", 0, 0),
        ("Bernoulli Multinomial com.microsoft.Sampling", "is random", 0, 0),
        ("Dropout com.microsoft.BitmaskDropout com.microsoft.BiasDropout", "may be random", 3, 0),
        (
            """DynamicQuantizeLinear com.microsoft.DynamicQuantizeMatMul
            com.microsoft.DynamicQuantizeLSTM""",
            "takes its scale from the whole batch",
            0,
            0,
        ),
        ("BatchNormalization", "takes its statistics from the whole batch in training", 0, 2),
        ("com.microsoft.EPContext", "hides what it computes", 0, 0),
    )
    for name in _each(names)
}
