"""Search by ask and tell. It knows nothing of devices or storage, and never proposes a config twice."""

from collections.abc import Mapping

from tilewright.runners.search.guided import Guided
from tilewright.runners.search.space import Pick, SearchSpace
from tilewright.runners.search.strategy import Exhaustive, Random, Search

__all__ = ["STRATEGIES", "Pick", "Search", "SearchSpace"]

STRATEGIES: Mapping[str, type[Search]] = {"guided": Guided, "exhaustive": Exhaustive, "random": Random}
