"""What a training job holds on its fullest GPU, in bytes."""

from typing import NamedTuple

from goodflops.estimate.layout import Layout, Task, embeddings_of, shard_counts, stage_weights

# For each weight: 16-bit weights, 32-bit gradients, and Adam's master copy and two moments. Bytes held whole,
# bytes that are sharded, and bytes held whole only for the layers being worked on.
_STATE_BYTES = {"none": (18, 0, 0), "zero1": (6, 12, 0), "zero2": (2, 16, 4), "zero3": (0, 16, 4), "hybrid": (0, 16, 4)}
_FROZEN_BYTES = {"none": (2, 0, 0), "zero1": (2, 0, 0), "zero2": (2, 0, 0), "zero3": (0, 2, 2), "hybrid": (0, 2, 2)}
# In 16 bits, and again in 32 for the loss.
_LOGIT_BYTES = 6


class Memory(NamedTuple):
    states: float
    activations: float
    logits: float

    @property
    def total(self) -> float:
        return self.states + self.activations + self.logits


def least_state_bytes(task: Task) -> float:
    """Over all GPUs, with nothing held twice."""
    return task.model.parameters * (_FROZEN_BYTES if task.lora else _STATE_BYTES)["zero3"][1]


def _kept_bytes(task: Task, layout: Layout, recompute: str) -> float:
    """Return what one token leaves in one layer for the backward pass."""
    model, tp = task.model, layout.tp
    residual = 2 * model.hidden / (tp if task.seq_parallel else 1)
    if recompute == "full":
        return residual
    attention = (model.heads + model.kv_heads) * (model.head_dim + model.value_dim)
    routed = model.top_k * model.hidden * model.moe_layers / model.layers
    if recompute == "selective":
        return 2 * residual + 2 * (attention + (model.mlp_matrices - 1) * model.active_ffn + routed) / tp
    scores = 0 if task.flash_attention or recompute == "attention" else 5 * model.heads * task.seq
    # A matmul keeps its input in the precision that it computes in.
    saved = residual + (model.active_ffn + routed) / tp if task.is_low_precision else 0
    return 4 * residual + (2 * (attention + model.mlp_matrices * model.active_ffn + routed) + scores) / tp - saved


def peak_memory(task: Task, layout: Layout) -> Memory:
    model, pp, stages = task.model, layout.pp, layout.stage_layers
    tokens = layout.micro_batch * task.seq / layout.cp
    whole_layer = _kept_bytes(task, layout, "none")
    kept = _kept_bytes(task, layout, layout.recompute)
    if layout.recompute == "some_layers":
        kept += layout.recomputed_share * (_kept_bytes(task, layout, "full") - kept)
    whole, sharded, passing = (_FROZEN_BYTES if task.lora else _STATE_BYTES)[layout.dp_sharding]
    common_shards, routed_shards = shard_counts(task.hardware, layout)

    def of_stage(stage: int) -> Memory:
        layers = stages[stage]
        common, routed = stage_weights(model, layout, layers, embeddings_of(model, layout, stage))
        # A pipeline keeps a whole chunk gathered while its micro-batches pass; otherwise this layer and the next.
        at_work = sum(stage_weights(model, layout, min(layers, 2) if pp == 1 else layers / layout.vp, 0))
        states = whole * (common + routed) + sharded * (common / common_shards + routed / routed_shards)
        in_flight = pp - stage if layout.vp == 1 else (2 * (pp - stage - 1) + 1) / layout.vp + pp - pp / layout.vp
        activations = tokens * (min(in_flight, layout.micro_batches) * layers * kept + whole_layer - kept)
        logits = tokens * model.vocab / layout.tp * _LOGIT_BYTES if stage == pp - 1 else 0
        return Memory(states + passing * at_work, activations, logits)

    # Of stages with equally many layers, an earlier one holds more.
    return max(map(of_stage, {pp - 1, *map(stages.index, set(stages))}), key=sum)
