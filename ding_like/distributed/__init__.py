"""One pipeline on several processes. The driver's modules import Ray only once a run needs it."""

__all__: list[str] = []
