"""Noticing when a middleware uses certain keys of the context, also through its helpers."""

from collections.abc import Callable, Collection

from ding_like.framework.context import Context
from ding_like.framework.user_code import UserCode


class KeyWatch:
    """Between `start` and `stop`, reports each read of some keys, with the value, and each write.

    The context itself must stay, as a middleware may hand it on. So its class changes for that time. Only the `keys`
    that the middleware names are watched: one that goes through all keys, as a logger may, relies on none of them.
    """

    def __init__(
        self,
        middleware: object,
        keys: Collection[str],
        on_read: Callable[[str, object], object],
        on_write: Callable[[str, object], object] = lambda key, value: None,
    ) -> None:
        self.keys, self._on_read, self._on_write = UserCode(middleware).names.intersection(keys), on_read, on_write
        self._subclasses: dict[type, type[Context]] = {}
        self._watched: tuple[Context, type[Context]] | None = None

    def start(self, ctx: Context) -> None:
        if (kind := type(ctx)) not in self._subclasses:
            self._subclasses[kind] = self._subclass_of(kind)
        self._watched, ctx.__class__ = (ctx, kind), self._subclasses[kind]

    def stop(self) -> None:
        if self._watched is not None:
            (ctx, kind), self._watched = self._watched, None
            ctx.__class__ = kind

    def _subclass_of(self, kind: type[Context]) -> type[Context]:
        plain = vars(kind).get("_plain_class", kind)  # On Ray, one watch may be inside another.

        def plain_copy(ctx: Context) -> Context:
            vars(copy := object.__new__(plain)).update(vars(ctx))
            return copy

        # Asking for a key is no use of it, nor is printing, copying, pickling or renewing the whole context.
        members = {
            "_plain_class": plain,
            "has_attr": lambda ctx, key: plain_copy(ctx).has_attr(key),
            "__repr__": lambda ctx: repr(plain_copy(ctx)),
            "__reduce_ex__": lambda ctx, _: (object.__new__, (plain,), vars(ctx)),
            "renew": lambda ctx: plain_copy(ctx).renew(),
        }
        keys = {key: self._property(key) for key in self.keys if key in kind.__dataclass_fields__}
        return type(kind.__name__, (kind,), members | keys)

    def _property(self, key: str) -> property:
        def read(ctx: Context) -> object:
            self._on_read(key, value := vars(ctx).get(key))
            return value

        def write(ctx: Context, value: object) -> None:
            self._on_write(key, value)
            vars(ctx)[key] = value

        return property(read, write, lambda ctx: vars(ctx).pop(key))
