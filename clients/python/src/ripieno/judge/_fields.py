"""Checks a claim against the fields of structured data that are false or null.

The server writes a record as `name: value; name: value`. An entailment model sees the name in it, and often
overlooks the "no" that follows.
"""

import re
from collections import Counter
from collections.abc import Sequence

_FLAG = re.compile(r"(?:^|[:;] )([^:;\n]{1,60}): (yes|no|unknown)(?=;|$)")
_CLAUSE_END = re.compile(r"[;；但]|\b(?:but|however|although|though|while|whereas|yet)\b")
_DENIAL = re.compile(
    r"\b(?:no|not|nor|never|neither|none|without|cannot|false|zero|lack\w*|absen\w+|unavailable|disabled)\b"
    r"|n['’]t\b|[不没无未非否]"
)
_IGNORANCE = re.compile(
    r"\b(?:information|details?|data|known|unknown|unclear|\w*specif\w+|mention\w*)\b|未知|不详|信息"
)


def _mention(words: Sequence[str]) -> re.Pattern[str]:
    """Finds "take out" also as "takeout" and "take-outs"."""
    joined = "[ -]?".join(f"{re.escape(word.removesuffix('s'))}s?" for word in words)
    return re.compile(f"(?<![a-z]){joined}(?![a-z])")


def misreads_a_field(claim: str, passages: Sequence[str]) -> bool:
    """Whether the claim affirms a field that is false, or says anything of one that is null."""
    records = [_FLAG.findall(passage.casefold()) for passage in passages]
    clauses = _CLAUSE_END.split(claim.casefold())
    # In a list of records, or in prose, the claim may be about another thing that does have the property.
    affirmed = {name for record in records for name, value in record if value == "yes"}
    denied = {name for record in records for name, value in record if value == "no"}
    others = _FLAG.sub("", "; ".join(passages).casefold())
    for record in records:
        uses = Counter(word for name, _ in record for word in set(name.split()))
        for name, _ in record:
            # A prefix that several names share, such as "has", is seldom in the claim.
            words = [word for word in name.split() if uses[word] == 1] or name.split()
            if name in affirmed or len("".join(words)) < 2:
                continue
            mention = _mention(words)
            about = [clause for clause in clauses if mention.search(clause)]
            excuse = _DENIAL if name in denied else _IGNORANCE
            if about and not any(map(excuse.search, about)) and not mention.search(others):
                return True
    return False
