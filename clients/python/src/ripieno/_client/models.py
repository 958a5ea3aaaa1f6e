"""What a client can ask about models."""

from dataclasses import dataclass

from ripieno._exchange import Exchange, pages
from ripieno.v1 import model_pb2


@dataclass(frozen=True, slots=True)
class ModelPrices:
    """In nano-dollars for a million tokens, for a call with more input than `above_input_tokens`."""

    above_input_tokens: int
    input: int
    cached_input: int
    cache_write: int
    output: int


@dataclass(frozen=True, slots=True)
class Model:
    """`price_source` is "config", "built_in" (the list of `price_date`), or empty if it has no price."""

    name: str
    provider: str
    provider_model: str
    configured: bool
    price_source: str
    price_date: str
    prices: tuple[ModelPrices, ...]


_SOURCES = {model_pb2.PRICE_SOURCE_CONFIG: "config", model_pb2.PRICE_SOURCE_BUILT_IN: "built_in"}


def _model(wire: model_pb2.Model) -> Model:
    return Model(
        name=wire.name,
        provider=wire.provider,
        provider_model=wire.provider_model,
        configured=wire.configured,
        price_source=_SOURCES.get(wire.price_source, ""),
        price_date=wire.price_date,
        prices=tuple(
            ModelPrices(each.above_input_tokens, each.input, each.cached_input, each.cache_write, each.output)
            for each in wire.prices
        ),
    )


def list_models() -> Exchange[list[Model]]:
    return pages(model_pb2.ListModelsRequest(), lambda page: map(_model, page.models))
