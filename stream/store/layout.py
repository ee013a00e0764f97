"""Which generation of profiles is live, and the settings that its keys depend on."""

from typing import Self

from pydantic import BaseModel, ConfigDict

from daypart.schemas.epoch import get_now_ms
from daypart.schemas.errors import DaypartError
from daypart.schemas.profile_format import FORMAT
from daypart.schemas.settings import Settings
from daypart.stream.store.connection import TIMEOUT_SECONDS, Connection
from daypart.stream.store.keys import get_shard_prefix

_FIXED_SETTINGS = "features", "history", "shards"


class StoreSchema(BaseModel):
    """One generation. A rebuild fills a new one beside the live one."""

    model_config = ConfigDict(frozen=True)

    generation: int = 0  # when it was created, in epoch milliseconds; 0 if it is not stored
    features: tuple[str, ...]
    contexts: tuple[str, ...]
    history: int
    shards: int

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        """Describe a new generation with `settings`."""
        values = {name: getattr(settings, name) for name in _FIXED_SETTINGS}
        contexts = tuple(sorted(settings.contexts))
        return cls(generation=get_now_ms(), contexts=contexts, **values)

    def apply_to(self, settings: Settings) -> Settings:
        """Return `settings` with this schema's values. Contexts keep their order of precedence."""
        ordered = dict.fromkeys((*settings.contexts, *self.contexts))
        contexts = tuple(context for context in ordered if context in self.contexts)
        values = {name: getattr(self, name) for name in _FIXED_SETTINGS}
        return settings.model_copy(update=values | {"contexts": contexts})

    def describe_differences(self, settings: Settings) -> str:
        """Name the `settings` that only a rebuild could apply, or return ""."""
        return "; ".join(
            f"DAYPART_{name.upper()} is {_format_value(actual)}, not {_format_value(expected)}"
            for name in _FIXED_SETTINGS
            if (actual := getattr(settings, name)) != (expected := getattr(self, name))
        )


class Layout(StoreSchema):
    """The live generation, at `<prefix>:layout`. Each shard has a copy, in case it is lost."""

    format: int = FORMAT
    revision: int = 0  # epoch milliseconds of the last change
    previous: StoreSchema | None = None

    @classmethod
    def from_schema(cls, schema: StoreSchema, previous: StoreSchema | None = None) -> Self:
        fields = set(StoreSchema.model_fields)
        previous = previous and StoreSchema(**previous.model_dump(include=fields))
        return cls(**schema.model_dump(include=fields), previous=previous)

    def accept_settings(self, settings: Settings) -> Layout:
        """Return this layout with any new contexts of `settings`, or reject `settings`.

        The settings from before the last rebuild stay valid, so that their workers can restart.
        """
        previous = self.previous
        if previous and previous.apply_to(settings) == settings:
            return self
        if differences := self.describe_differences(settings):
            raise DaypartError(
                f"the settings differ from those of the stored profiles: {differences}. "
                "Use the stored settings or, with the new ones, run `daypart rebuild`"
            )
        contexts = tuple(sorted({*self.contexts, *settings.contexts}))
        return self.model_copy(update={"contexts": contexts})


class LayoutStore:
    """Reads and changes the `Layout`, and the lease of a running rebuild."""

    def __init__(self, redis: Connection, settings: Settings) -> None:
        self._redis, self._settings = redis, settings
        self._key, self._lease_key = (
            f"{settings.prefix}:{n}".encode() for n in ("layout", "rebuild")
        )

    async def read_layout(
        self, known: Layout | None = None, timeout_seconds: float = TIMEOUT_SECONDS
    ) -> Layout | None:
        """Return the latest layout that Redis holds. `known` spares reading the copies."""
        text = await self._redis.execute_command("GET", self._key, timeout_seconds=timeout_seconds)
        layout = _parse_layout(text)
        if layout and known and layout.revision >= known.revision:
            return layout
        shard_count = max(source.shards for source in (layout, known, self._settings) if source)
        texts = await self._redis.get_values(self._list_copy_keys(shard_count), timeout_seconds)
        layouts = filter(None, (layout, *map(_parse_layout, set(texts))))
        latest = max(layouts, key=lambda candidate: candidate.revision, default=None)
        if latest and latest != layout:
            await self._swap_value(self._key, text or b"", latest.model_dump_json())
        return latest

    async def open_layout(self, fallback: Layout | None = None, *, strict: bool = False) -> Layout:
        """Return the layout, after creating or upgrading it if need be.

        If Redis has none, it gets `fallback`. `strict` applies `Layout.accept_settings`.
        """
        while True:
            stored = await self.read_layout()
            layout = (
                stored or fallback or Layout.from_schema(StoreSchema.from_settings(self._settings))
            )
            layout = layout.accept_settings(self._settings) if strict else layout
            if layout.format < FORMAT:  # workers of the earlier release exit when they see this
                layout = layout.model_copy(update={"format": FORMAT, "generation": 1})
            if layout == stored:
                return layout
            await self.replace_layout(stored, layout)

    async def replace_layout(self, expected: Layout | None, layout: Layout) -> bool:
        """Store `layout` if Redis still has `expected`, and return whether it did."""
        text = await self._redis.execute_command("GET", self._key) or b""
        revision = max(get_now_ms(), expected.revision + 1 if expected else 0)
        new_text = layout.model_copy(update={"revision": revision}).model_dump_json()
        if _parse_layout(text) != expected or not await self._swap_value(self._key, text, new_text):
            return False
        copy_keys = self._list_copy_keys(layout.shards)
        await self._redis.execute_pipeline(("SET", key, new_text) for key in copy_keys)
        return True

    async def read_lease(self) -> StoreSchema | None:
        """Return the generation that a rebuild is filling, if one is running."""
        text = await self._redis.execute_command("GET", self._lease_key)
        return StoreSchema.model_validate_json(text) if text else None

    async def take_lease(self, schema: StoreSchema, duration_ms: int) -> None:
        """Start a rebuild into `schema`. Any other rebuild loses its lease."""
        await self._redis.execute_command(
            "SET", self._lease_key, schema.model_dump_json(), "PX", duration_ms
        )

    async def renew_lease(self, schema: StoreSchema, duration_ms: int) -> bool:
        """Extend the lease of `schema`, and return whether it still had it."""
        text = schema.model_dump_json()
        return await self._swap_value(self._lease_key, text, text, "PX", duration_ms)

    async def _swap_value(self, key: bytes, *arguments: bytes | str | int) -> bool:
        return bool(await self._redis.run_script("swap", [key], *arguments))

    def _list_copy_keys(self, shard_count: int) -> list[bytes]:
        return [get_shard_prefix(self._settings.prefix, n) + b"layout" for n in range(shard_count)]


def _parse_layout(text: bytes | None) -> Layout | None:
    layout = Layout.model_validate_json(text) if text else None
    if layout and layout.format > FORMAT:
        raise DaypartError(
            f"the stored profiles have format {layout.format}, and this release reads up to "
            f"format {FORMAT}; upgrade Daypart"
        )
    return layout


def _format_value(value: tuple[str, ...] | int) -> str:
    return (",".join(value) or "none") if isinstance(value, tuple) else str(value)
