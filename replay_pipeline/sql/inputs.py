"""How a model names what it reads."""

from dataclasses import dataclass

PREVIOUS, PAST = LOOKBACKS = ("previous", "past")
PARTITION, WINDOW_START = "_partition", "_window_start"


@dataclass(frozen=True)
class InputRef:
    """An asset: of the same partition, of the `previous` one, of all `past` ones, or of another calendar's so far."""

    asset: str
    lookback: str | None = None

    @classmethod
    def parse(cls, name: str) -> "InputRef":
        """From the name that SQL and the ledger use.

        >>> InputRef.parse("previous.balance")
        InputRef(asset='balance', lookback='previous')
        """
        lookback, _, asset = name.rpartition(".")
        return cls(asset, lookback or None)

    @property
    def calendar(self) -> str | None:
        return None if self.lookback in LOOKBACKS else self.lookback

    @property
    def labels(self) -> dict[str, str]:
        """The columns that tell its partitions apart, with their types."""
        if self.calendar:
            return {PARTITION: "VARCHAR", WINDOW_START: "TIMESTAMP WITH TIME ZONE"}
        return {PARTITION: "VARCHAR"} if self.lookback == PAST else {}

    def __str__(self) -> str:
        return f"{self.lookback}.{self.asset}" if self.lookback else self.asset
