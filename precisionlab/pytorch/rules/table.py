"""One row for each operator that does not simply work wide and round once.

The keys are names, which an operator's in-place and `out=` forms share.
"""

import dataclasses
import functools
import re
from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor

from precisionlab.pytorch import torch_internals
from precisionlab.pytorch.operators import Operator
from precisionlab.pytorch.rules import (
    atomics,
    attention,
    convolutions,
    dropout,
    entrywise,
    functions,
    normalisation,
    products,
    recurrence,
    reductions,
    resampling,
    scans,
)
from precisionlab.pytorch.rules.row import OperatorRow, Rule

_aten = torch.ops.aten
_stepwise = partial(OperatorRow, has_steps=True)
_formula = partial(OperatorRow, text="it works in fp32, adds as a tree of short chains, and rounds once")
_atomic = partial(
    OperatorRow, text="each term goes in by an atomic, which rounds to the tensor's dtype", has_steps=True
)
_scan = partial(
    OperatorRow,
    text="running totals stay in the tensor's dtype: one chain along an outer axis, blocks along the last",
    has_steps=True,
)


def _each(names: str, row: OperatorRow) -> dict[str, OperatorRow]:
    return dict.fromkeys(names.split(), row)


def _only_moves(arguments: Mapping[str, Any]) -> bool:
    return arguments.get("reduce", "amax") in ("amax", "amin") and not arguments.get("accumulate")


def _loses_nothing(source: object, dtype: torch.dtype | None) -> bool:
    if not (isinstance(source, Tensor) and dtype and (dtype.is_floating_point or dtype.is_complex)):
        return True
    is_wider = dtype.to_real().itemsize > source.dtype.to_real().itemsize
    return source.dtype in (dtype, torch.bool) or (is_wider and source.is_floating_point())


PRODUCTS: dict[str, Rule] = {
    **dict.fromkeys(("mm", "bmm", "mv", "dot"), products.product),
    **dict.fromkeys(("addmm", "baddbmm", "addmv"), products.added_product),
    "vdot": products.conjugate_dot,
    "addbmm": products.summed_products,
    "_scaled_mm": products.scaled_product,
    "_scaled_mm_v2": products.scaled_product_by_recipes,
    "_grouped_mm": products.grouped_product,
    **dict.fromkeys(("convolution", "_convolution"), convolutions.convolution),
    "convolution_backward": convolutions.gradients,
}
_ARITHMETIC = {
    "add": _stepwise(entrywise.add),
    "sub": _stepwise(entrywise.subtract),
    "rsub": _stepwise(entrywise.subtract_from),
    "mul": _stepwise(entrywise.multiply),
    "div": _stepwise(entrywise.divide),
    "reciprocal": _stepwise(entrywise.reciprocal),
    "sqrt": _stepwise(entrywise.square_root),
    "addcmul": _stepwise(entrywise.add_product),
    "addcdiv": _stepwise(entrywise.add_quotient),
    "lerp": _stepwise(entrywise.interpolate),
    "pow": _stepwise(entrywise.power),
    "_to_copy": _stepwise(entrywise.cast, is_exact=lambda x: _loses_nothing(x["self"], x.get("dtype"))),
    "copy": _stepwise(entrywise.copy, is_exact=lambda x: _loses_nothing(x["src"], x["self"].dtype)),
}
_REDUCTIONS = {
    "sum": _stepwise(reductions.total),
    "nansum": _stepwise(reductions.total_of_numbers),
    "mean": _stepwise(reductions.mean),
    "trace": _stepwise(reductions.trace),
    "prod": _formula(reductions.product, has_steps=True),
    "var": _formula(partial(reductions.spread, False, False)),
    "std": _formula(partial(reductions.spread, True, False)),
    "var_mean": _formula(partial(reductions.spread, False, True)),
    "std_mean": _formula(partial(reductions.spread, True, True)),
    "linalg_vector_norm": _formula(reductions.norm),
    "norm": _formula(reductions.norm),
    "_cdist_forward": _formula(reductions.distances),
    "_pdist_forward": _formula(reductions.distances_within),
    "mse_loss": _formula(partial(reductions.loss, _aten.mse_loss, 2)),
    "smooth_l1_loss": _formula(partial(reductions.loss, _aten.smooth_l1_loss, 2)),
    "huber_loss": _formula(partial(reductions.loss, _aten.huber_loss, 2)),
    "binary_cross_entropy": _formula(partial(reductions.loss, _aten.binary_cross_entropy, 3)),
    "nll_loss_forward": _formula(reductions.picked_loss),
    "nll_loss2d_forward": OperatorRow(reductions.picked_loss, text="the images' totals meet by atomics"),
    "cumsum": _scan(partial(scans.running, "add")),
    "cumprod": _scan(partial(scans.running, "mul")),
    "logcumsumexp": _scan(partial(scans.running, "logaddexp"), has_steps=False),
}
_NORMALISATION = {
    "_softmax": _formula(normalisation.softmax),
    "_log_softmax": _formula(normalisation.log_softmax),
    "_softmax_backward_data": _formula(normalisation.softmax_gradient),
    "_log_softmax_backward_data": _formula(normalisation.log_softmax_gradient),
    "native_layer_norm": OperatorRow(
        normalisation.layer_norm,
        text="it works in fp32, where each thread keeps a running mean and variance, and rounds once",
        has_fp32_statistics=True,
    ),
    "native_batch_norm": _formula(normalisation.batch_norm, has_fp32_statistics=True),
    "native_group_norm": _formula(normalisation.group_norm),
    "_weight_norm_interface": _formula(normalisation.weight_norm),
    "_weight_norm_interface_backward": _formula(normalisation.weight_norm_gradients),
    "native_layer_norm_backward": _formula(whole=normalisation.layer_norm_gradients),
    "native_batch_norm_backward": OperatorRow(
        whole=normalisation.batch_norm_gradients,
        text="it adds in fp32, but the threads of a 16-bit image pass their totals on in 16 bits",
    ),
    "native_group_norm_backward": _formula(whole=normalisation.group_norm_gradients),
}
_sorted = OperatorRow(
    atomics.index_put,
    text="slices of up to 32 entries are added up in fp32, and longer ones in the tensor's dtype",
    is_exact=_only_moves,
    has_steps=True,
)
_ATOMICS = {
    "index_add": _atomic(atomics.index_add),
    "index_reduce": _atomic(atomics.index_reduce, is_exact=_only_moves),
    "scatter_add": _atomic(atomics.scatter),
    "scatter_reduce": _atomic(atomics.scatter, is_exact=_only_moves),
    "scatter": _atomic(atomics.scatter, is_exact=_only_moves),
    "put": _atomic(atomics.put, is_exact=_only_moves),
    **_each("index_put _index_put_impl _unsafe_index_put", _sorted),
    "embedding_dense_backward": OperatorRow(
        atomics.embedding_gradient,
        text="it adds in fp32, but with up to 3,072 indices it stores the totals after every 32",
        has_steps=True,
    ),
    "segment_reduce": OperatorRow(atomics.segments, text="each segment is one chain, in the tensor's dtype"),
    "unfold_backward": OperatorRow(
        resampling.windows, text="each entry's shares are one chain, in its dtype"
    ),
    **_each(
        "upsample_linear1d_backward upsample_bilinear2d_backward upsample_trilinear3d_backward",
        _atomic(partial(resampling.resizing, False), has_steps=False),
    ),
    "upsample_bicubic2d_backward": _atomic(partial(resampling.resizing, True), has_steps=False),
    **{
        f"{name}_pad{rank}d_backward": _atomic(partial(resampling.padding, mode))
        for name, mode in (("reflection", "reflect"), ("replication", "replicate"))
        for rank in (1, 2, 3)
    },
    "avg_pool3d_backward": _atomic(resampling.average_pooling, has_steps=False),
    "max_pool3d_with_indices_backward": _atomic(partial(resampling.max_pooling, 3)),
    "adaptive_max_pool2d_backward": _atomic(partial(resampling.max_pooling, 2)),
    "adaptive_max_pool3d_backward": _atomic(partial(resampling.max_pooling, 3)),
}
_SAME_STEPS = "it adds in one chain in fp32, as the CPU's fp32 kernel does, and rounds once"
_LIKE_THE_CPU = {
    **_each(
        """avg_pool2d avg_pool3d _adaptive_avg_pool2d _adaptive_avg_pool3d col2im bincount
        avg_pool2d_backward _adaptive_avg_pool2d_backward _adaptive_avg_pool3d_backward
        max_pool2d_with_indices_backward grid_sampler_2d grid_sampler_3d _ctc_loss _ctc_loss_backward
        upsample_linear1d upsample_bilinear2d upsample_bicubic2d upsample_trilinear3d
        upsample_nearest1d_backward upsample_nearest2d_backward upsample_nearest3d_backward
        _upsample_nearest_exact1d_backward _upsample_nearest_exact2d_backward
        _upsample_nearest_exact3d_backward _upsample_bilinear2d_aa _upsample_bicubic2d_aa
        _upsample_bilinear2d_aa_backward _upsample_bicubic2d_aa_backward
        _embedding_bag _embedding_bag_forward_only _embedding_bag_backward""",
        OperatorRow(text=_SAME_STEPS, in_fp32=True),
    ),
    **_each(
        "grid_sampler_2d_backward binary_cross_entropy_backward mse_loss_backward",
        OperatorRow(text="it works in the tensor's dtype, as the CPU's kernel does", in_own_dtype=True),
    ),
}
_MOVES = """
    clone cat stack _stack _chunk_cat block_diag repeat repeat_interleave roll flip rot90 tril triu
    diag_embed index _unsafe_index index_select index_copy index_fill gather take embedding where
    complex masked_fill masked_select masked_scatter masked_scatter_backward im2col channel_shuffle
    pixel_shuffle pixel_unshuffle select_backward slice_backward diagonal_backward select_scatter
    slice_scatter diagonal_scatter as_strided_scatter constant_pad_nd reflection_pad1d
    reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d replication_pad3d
    _pack_padded_sequence unsafe_split unsafe_split_with_sizes upsample_nearest1d upsample_nearest2d
    upsample_nearest3d _upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d"""
_CONSTANTS = """
    empty empty_like empty_strided empty_permuted new_empty new_empty_strided zeros zeros_like
    new_zeros zero ones ones_like new_ones full full_like new_full fill eye scalar_tensor
    _efficientzerotensor _new_zeros_with_same_feature_meta resize resize_as set _lazy_clone
    _local_scalar_dense"""
_SIGNS_AND_PARTS = """
    neg sign signbit copysign conj_physical _conj_physical nextafter frexp ldexp nan_to_num
    floor ceil trunc frac round fmod"""
_CHOICES = """
    relu threshold threshold_backward hardtanh hardtanh_backward heaviside hardshrink
    hardshrink_backward softshrink_backward clamp clamp_min clamp_max maximum minimum fmax fmin eq ne
    lt le gt ge equal max min amax amin aminmax _aminmax argmax argmin cummax cummin sort topk
    kthvalue mode median nanmedian _unique _unique2 unique_dim unique_consecutive histc
    max_pool2d_with_indices max_pool3d_with_indices adaptive_max_pool2d adaptive_max_pool3d
    fractional_max_pool2d fractional_max_pool3d max_unpool2d max_unpool3d"""
_LOSS_SCALES = "_amp_update_scale _amp_foreach_non_finite_check_and_unscale"
# Some of these look at their dtype, and the rest would only be slower if they were widened.
_EXACT = _each(
    " ".join([_MOVES, _CONSTANTS, _SIGNS_AND_PARTS, _CHOICES, _LOSS_SCALES]),
    OperatorRow(is_exact=lambda _: True),
)
_ENTERED = _each(
    """_euclidean_dist _trilinear conv_tbc linalg_pinv linear logsumexp dist _safe_softmax
    binary_cross_entropy_with_logits soft_margin_loss soft_margin_loss_backward""",
    OperatorRow(is_entered=True),
)
OPERATORS = {
    **{name: OperatorRow(whole=rule) for name, rule in PRODUCTS.items()},
    **_ARITHMETIC,
    **{name: OperatorRow(rule) for name, rule in functions.RULES.items()},
    **_REDUCTIONS,
    **_NORMALISATION,
    **_ATOMICS,
    **_LIKE_THE_CPU,
    **_EXACT,
    **_each("abs sgn", OperatorRow(is_exact=lambda x: not x["self"].is_complex())),
    **_ENTERED,
}
_RECORDED = """
    _adaptive_avg_pool2d _adaptive_avg_pool2d_backward _adaptive_avg_pool3d _adaptive_avg_pool3d_backward
    adaptive_max_pool2d_backward avg_pool2d avg_pool2d_backward avg_pool3d avg_pool3d_backward
    binary_cross_entropy binary_cross_entropy_backward col2im _ctc_loss _ctc_loss_backward cumprod cumsum
    embedding_dense_backward grid_sampler_2d grid_sampler_2d_backward huber_loss index_add index_put
    index_reduce linalg_vector_norm _log_softmax _log_softmax_backward_data logcumsumexp
    max_pool2d_with_indices_backward max_pool3d_with_indices_backward mse_loss mse_loss_backward
    native_batch_norm native_batch_norm_backward native_group_norm native_group_norm_backward
    native_layer_norm native_layer_norm_backward nll_loss2d_forward nll_loss_forward norm prod put
    reflection_pad2d_backward replication_pad1d_backward scatter_add scatter_reduce segment_reduce
    smooth_l1_loss _softmax _softmax_backward_data std unfold_backward upsample_bilinear2d
    upsample_bilinear2d_backward upsample_linear1d upsample_linear1d_backward upsample_nearest2d_backward
    upsample_trilinear3d upsample_trilinear3d_backward var var_mean _weight_norm_interface
    _weight_norm_interface_backward"""
# Those whose rows a test holds to a Hopper GPU's error. A report calls any other row assumed.
RECORDED = set(_RECORDED.split())
# Written as plain operations, above autograd, since a CPU and a GPU would pick different fused kernels.
COMPOSITES: dict[torch_internals.Overload, Rule] = {
    _aten.scaled_dot_product_attention.default: attention.attention,
    _aten.rms_norm.default: normalisation.rms_norm,
    _aten.dropout.default: dropout.dropout,
    **{
        overload: partial(rule, cell)
        for name, cell in recurrence.CELLS.items()
        for overload, rule in (
            (getattr(_aten, name).input, recurrence.padded),
            (getattr(_aten, name).data, recurrence.packed),
            (getattr(_aten, f"{name}_cell").default, recurrence.one_step),
        )
    },
}
_HIDES_PRODUCTS = re.compile(
    r"(^|_|add)b?mm(_|$)|matmul|conv(?!ert)|attention|transformer|rnn|lstm|gru|_linear(_b|$)"
)
# An H100 kept the products of `affine_grid` and `matrix_exp` in fp32, though TF32 was permitted.
_ROUTINES = re.compile(
    r"_?linalg_(?!vector_norm|cross)|_fft_|_?cholesky|triangular_solve|affine_grid|geqrf|ormqr"
)
_NO_16_BITS = re.compile(r"special_|_?histogram|_[cp]dist_|_ctc_loss|polar")  # on a GPU as on the CPU


@functools.cache
def row_of(operator: Operator) -> OperatorRow:
    name = operator.name
    if name.startswith("_foreach_"):
        # Given a list of numbers, as by Adam, a GPU truly divides.
        divides = name == "_foreach_div" and torch_internals.form_of(operator.overload).startswith(
            "ScalarList"
        )
        return OperatorRow(entrywise.divide_each, has_steps=True) if divides else OperatorRow(is_entered=True)
    if operator.overload.namespace == "torch_nn":  # PyTorch's own layers that are written in Python
        return OperatorRow(is_entered=True)
    if torch.Tag.view_copy in operator.overload.tags:
        return _EXACT["clone"]
    row = OPERATORS.get(name) or OperatorRow(is_routine=bool(_ROUTINES.match(name)))
    return dataclasses.replace(row, is_recorded=name in RECORDED, gpu_has_16_bits=not _NO_16_BITS.match(name))


@functools.cache
def is_product(operator: Operator) -> bool:
    return operator.name in PRODUCTS or bool(_HIDES_PRODUCTS.search(operator.name))
