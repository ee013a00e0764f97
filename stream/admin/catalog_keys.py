"""List the tracks that the catalogue has a record of."""

from daypart.schemas.errors import DaypartError
from daypart.schemas.settings import Settings
from daypart.stream.kafka.broker import KafkaBroker
from daypart.stream.kafka.protocols import Topic
from daypart.stream.store.catalog import Catalog
from daypart.stream.store.store import Store


class UnknownCatalogError(Exception):
    """The catalogue may hold tracks that its topic doesn't list."""


async def read_catalog_keys(settings: Settings) -> set[bytes | None]:
    """Read the key of each track on the catalogue topic, deleted tracks included."""
    if any(source.kind == "catalog" for source in settings.sources):
        raise UnknownCatalogError("a configured source supplies it")
    broker = KafkaBroker(settings)
    await broker.create_topics()
    try:
        async with Store.open_stored(settings) as store:
            stored_count, _ = await Catalog(store).count_tracks()
    except DaypartError as error:
        raise UnknownCatalogError(f"it could not be read ({error})") from None
    keys = {key async for batch in broker.scan_topic(Topic.CATALOG) for key in batch.keys}
    if stored_count > len(keys):
        raise UnknownCatalogError("Redis holds tracks that the catalogue topic lacks")
    return keys
