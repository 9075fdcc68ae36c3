"""Every operator's portable definition, over NumPy or CuPy. Importing the package registers them."""

from kinference.ops import (  # noqa: F401
    activations,
    attention,
    casts,
    control,
    elementwise,
    fused,
    generators,
    indexing,
    normalization,
    packed_attention,
    products,
    quantization,
    quantized_products,
    reductions,
    reshaping,
    slicing,
)
