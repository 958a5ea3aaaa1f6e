"""An entailment model on PyTorch. Only this module needs the packages of the extra `judge`."""

from collections.abc import Mapping, Sequence

import torch
import transformers

from ripieno.judge._verdicts import Pair, Scores

_BATCH_SIZE = 8
# For a model that states no limit of its own.
_MAX_TOKENS = 512


class EntailmentModel:
    """A sequence classifier from Hugging Face or a folder. Neither code nor pickles are loaded from there."""

    def __init__(self, name: str) -> None:
        transformers.logging.disable_progress_bar()
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        labels = {str(label).lower(): int(index) for index, label in config.id2label.items()}
        if "entailment" not in labels:
            raise ValueError(f"it needs a class named 'entailment', and has {', '.join(labels)}")
        self._entailment, self._contradiction = labels["entailment"], labels.get("contradiction")
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        self._max_tokens: int = min(self._tokenizer.model_max_length, _MAX_TOKENS)
        self._network = transformers.AutoModelForSequenceClassification.from_pretrained(
            name, trust_remote_code=False, use_safetensors=True, dtype=_fastest_type()
        ).eval()

    def fits(self, pair: Pair) -> bool:
        return self._length(pair) <= self._max_tokens

    def _length(self, pair: Pair) -> int:
        return len(self._tokenizer(pair.premise, pair.claim, verbose=False).input_ids)

    def score(self, pairs: Sequence[Pair]) -> dict[Pair, Scores]:
        # Pairs of like length need little padding.
        ordered, scores = sorted(pairs, key=self._length), {}
        for start in range(0, len(ordered), _BATCH_SIZE):
            batch = ordered[start : start + _BATCH_SIZE]
            premises, claims = [pair.premise for pair in batch], [pair.claim for pair in batch]
            with torch.inference_mode():
                tokens = self._tokenizer(premises, claims, padding=True, return_tensors="pt")
                rows = self._network(**tokens).logits.float().softmax(-1).tolist()
            for pair, row in zip(batch, rows, strict=True):
                contradiction = 0.0 if self._contradiction is None else row[self._contradiction]
                scores[pair] = Scores(entailment=row[self._entailment], contradiction=contradiction)
        return scores


def _fastest_type() -> torch.dtype:
    """bfloat16 is twice as fast on a processor that has it, and far slower on one that does not."""
    capabilities: Mapping[str, object] = getattr(torch.cpu, "get_capabilities", dict)()
    return torch.bfloat16 if capabilities.get("avx512_bf16") else torch.float32
