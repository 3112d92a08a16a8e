"""Turns texts into joint embeddings, by a backbone's text tower. The cache keeps each one."""

import functools
import logging
from collections.abc import Sequence

import jax
import numpy as np

from chrf_jax.backbones import hub, weights
from chrf_jax.backbones.language import Text, TextTower
from chrf_jax.backbones.transformer_layers import packed
from chrf_jax.utils import files, threads
from chrf_jax.utils.errors import UserError

log = logging.getLogger(__name__)

TABLE = "token_embedding.weight"
BATCH = 4


def embedded(texts: Sequence[str], tower: Text, source: str, dtype: str) -> np.ndarray:
    """Gives [texts, D], with unit length. `source` names the weights."""
    folder = files.absolute(files.cache_folder()) / "texts" / _key(tower, source, dtype)
    places = {text: folder / files.checksum(text.encode()) for text in texts}
    size = 4 * tower.joint_width
    new = [text for text, file in places.items() if not file.exists() or file.stat().length != size]
    if new:
        log.info("Reading %d new prompts with the text tower.", len(new))
        folder.mkdir(parents=True, exist_ok=True)
        for text, vector in zip(new, _computed(new, tower, source, dtype), strict=True):
            files.write_bytes(places[text], vector.tobytes())
    return np.stack([np.frombuffer(places[text].read_bytes(), np.float32) for text in texts])


def _key(tower: Text, source: str, dtype: str) -> str:
    file = hub.weights_file(source)
    stat = file.stat()
    shape = {key: value for key, value in vars(tower).items() if key != "checkpoints"}
    return files.checksum(repr((shape, str(file), stat.length, stat.mtime, dtype)).encode())[:32]


def _computed(texts: Sequence[str], tower: Text, source: str, dtype: str) -> np.ndarray:
    ids, ends = tokenized(texts, tower, source)
    table, variables = _loaded(tower, source)
    variables = packed(variables) if dtype == "bfloat16" else variables
    variables = jax.device_put(variables, jax.local_devices()[0])
    compute = functools.partial(jax.jit(TextTower(tower).apply), variables)

    def batch(start: int) -> np.ndarray:
        rows = np.arange(start, start + BATCH).clip(max=len(texts) - 1)
        return np.asarray(compute(table[ids[rows]].astype(dtype), ends[rows]))

    batches = threads.ahead(batch, range(0, len(texts), BATCH), threads.CORES)
    return np.concatenate(list(batches))[: len(texts)]


def _loaded(tower: Text, source: str) -> tuple[np.ndarray, weights.Variables]:
    """Gives the table of tokens, which stays on disk, and the tower's variables."""
    (card,) = tower.checkpoints
    published = dict(card.rearrange(hub.read_weights(source)))
    tables = [name for name in published if card.rename(name) == TABLE]
    if not tables:
        raise UserError(f"The weights {source} have no text tower, which names need.")
    table = published.pop(tables[0])
    tokens = jax.ShapeDtypeStruct((1, tower.length, tower.width), np.float32)
    initialize = functools.partial(TextTower(tower).init, jax.random.key(0))
    shapes = jax.eval_shape(initialize, tokens, np.zeros(1, int))
    return table, weights.matched(published, shapes, [card._replace(rearrange=dict)], source)[1]


def tokenized(texts: Sequence[str], tower: Text, source: str) -> tuple[np.ndarray, np.ndarray]:
    """Gives the padded ids [texts, length], and the place of each text's last token."""
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_str(
        files.read_text(hub.needed_file(source, "tokenizer.json"))
    )
    tokenizer.enable_truncation(tower.length)
    if tower.causal:  # padding changes nothing, so it is as short as it can be
        tokenizer.enable_padding()
    else:
        padding = (hub.read_json(source, "tokenizer_config.json") or {}).get("pad_token", "<pad>")
        token = padding["content"] if isinstance(padding, dict) else padding
        tokenizer.enable_padding(pad_id=tokenizer.token_to_id(token) or 0, length=tower.length)
    encoded = tokenizer.encode_batch([text.lower() for text in texts])  # as the towers were trained
    ends = [sum(each.attention_mask) - 1 for each in encoded]
    return np.array([each.ids for each in encoded]), np.array(ends)
