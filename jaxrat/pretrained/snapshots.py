"""Finds a model's files: in a folder, or in one commit of a repository on the Hugging Face Hub.

One request gives a revision's commit and the names of its files. Both are kept in a record in the
hub's cache, so that a file which the model lacks can later be told from one that was not fetched.
"""

import contextlib
import contextvars
import json
import re
import sys
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from jaxrat import files
from jaxrat.errors import JaxratError, warn

_ANSWER_SECONDS = 4.0
_OUTAGE_SECONDS = 60.0  # For this long, a hub that was slow to fail is not asked again.
_COMMIT = re.compile("[0-9a-f]{40}")
_SHARD = re.compile(r"model-\d+-of-(\d+)\.safetensors")
_CONVERTER = "SFconvertbot"
_CONVERSION = "Adding `safetensors` variant of this model"
_CONFIGS = ("config.json", "tokenizer_config.json", "adapter_config.json")
_NEEDED = "config.json, model.safetensors, tokenizer_config.json, and tokenizer.json or vocab.txt"
_LOG_IN = "log in with `hf auth login` or set HF_TOKEN"


class UnreachableError(JaxratError):
    """The hub did not serve a file or a commit that the cache lacks."""

    def __init__(self, message: str, problem: str = "") -> None:
        super().__init__(message)
        self.problem = problem


class _Outage(NamedTuple):
    problem: str
    ends: float
    was_slow: bool


_outages: dict[str, _Outage] = {}  # The last failure of each endpoint.
_held_commits: contextvars.ContextVar[dict[str, str]] = contextvars.ContextVar("commits")


@contextlib.contextmanager
def one_commit_each(commits: Mapping[str, str] = {}) -> Iterator[None]:
    """Pins each hub model in the block to its entry in `commits`, or to the first commit read."""
    outer = _held_commits.get({})
    token = _held_commits.set({**outer, **commits} if commits else outer)
    try:
        yield
    finally:
        _held_commits.reset(token)


def held_commits() -> dict[str, str]:
    """Returns the enclosing `one_commit_each`'s commits by model, as a dict that may be changed."""
    return _held_commits.get({})


def model_name_in(option: object) -> str | None:
    """Returns MODEL if an option's value is hf:MODEL, and None for any other value."""
    is_model = isinstance(option, str) and option.startswith("hf:")
    return str(option).removeprefix("hf:") if is_model else None


def read_json(path: Path | None) -> dict[str, Any]:
    """Returns the object in one of a model's JSON files, or an empty one if there is no file."""
    try:
        return {**json.loads(path.read_bytes())} if path else {}
    except (TypeError, ValueError) as error:
        raise JaxratError(f"{path} is damaged ({error}). Fetch it again.") from error


def commit_in(model: str) -> str | None:
    """Returns the commit in a name of the form NAME@COMMIT."""
    revision = model.partition("@")[2]
    return revision if _COMMIT.fullmatch(revision) else None


class LocalModel(NamedTuple):
    path: Path

    def has(self, name: str) -> bool:
        return (self.path / name).is_file()

    def find(self, name: str) -> Path:
        if not self.has(name):
            raise JaxratError(f"{self.path} holds no {name}. It needs the model's {_NEEDED}.")
        return self.path / name


class Snapshot:
    """One commit of the `model`, which is NAME[@REVISION]. Its files are fetched on demand."""

    def __init__(self, model: str, commit: str) -> None:
        self.model, self.repository, self.commit = model, model.partition("@")[0], commit
        self._cache = _cache_of(self.repository)
        self._path = self._cache / ".jaxrat" / f"{commit}.json"
        self.record: dict[str, Any] = {}
        with contextlib.suppress(OSError, JaxratError):  # The hub can replace a damaged record.
            self.record = read_json(self._path)

    def has(self, name: str) -> bool:
        if (known := self._has_file(name)) is None:
            warn(
                f"The cache does not say whether it holds all of hf:{self.model}, so only its "
                "cached files are read, as by transformers. One run with a connection settles that."
            )
        return bool(known)

    def find(self, name: str) -> Path:
        import huggingface_hub as hub

        if (cached := self._cache_path(name)).is_file():
            return cached
        if self._has_file(name) is False:
            raise JaxratError(f"hf:{self.model} has no {name}. It needs its {_NEEDED}.")
        url = hub.hf_hub_url(self.repository, name, revision=self.commit)
        with _hub_request(self.model, f"{name} of hf:{self.model}"):
            # The download itself would try a dead network again and again.
            hub.get_hf_file_metadata(url, timeout=_ANSWER_SECONDS)
            print(f"Downloading {name} of hf:{self.repository}", file=sys.stderr)
            return Path(hub.hf_hub_download(self.repository, name, revision=self.commit))

    def conversion(self) -> "Snapshot | None":
        """Returns the pull request in which the hub's bot converted this commit to safetensors."""
        try:
            if "conversion" not in self.record and (commit := self._ask_for_conversion()):
                self.remember(conversion=commit)
        except UnreachableError as error:
            raise UnreachableError(
                f"hf:{self.model} has no model.safetensors, and the hub did not say whether it has "
                f"converted its weights ({error.problem}). Try again, or load it and its tokenizer "
                "with transformers, call save_pretrained(FOLDER) on both, and give hf:FOLDER."
            ) from error
        commit = self.record.get("conversion")
        return _resolve(f"{self.repository}@{commit}", commit) if commit else None

    def is_whole(self) -> bool:
        """Returns whether the cache holds the commit's weights, tokenizer and configs."""
        weights = self._cache / "snapshots" / self.record.get("conversion", self.commit)
        shards = (_SHARD.fullmatch(path.name) for path in weights.glob("*.safetensors"))
        counts = [int(shard[1]) if shard else 1 for shard in shards]
        return (
            0 < max(counts, default=0) <= len(counts)
            and self._has_file("tokenizer_config.json") is not None
            and all(self._cache_path(name).is_file() for name in self.needed_files())
        )

    def needed_files(self) -> list[str]:
        """Returns the config, vocabulary and weight files that the commit is known to have."""
        listed, words = self.record.get("files", ()), ("vocab.txt", "vocab.json", "merges.txt")
        needed = {*_CONFIGS, *(["tokenizer.json"] if "tokenizer.json" in listed else words)}
        whole = "model.safetensors" in listed
        needed |= {"model.safetensors" if whole else "model.safetensors.index.json"}
        return [name for name in listed if name in needed or (_SHARD.fullmatch(name) and not whole)]

    def remember(self, **facts: Any) -> None:
        self.record |= facts
        with contextlib.suppress(OSError):  # A shared cache may be read-only.
            self._path.parent.mkdir(parents=True, exist_ok=True)
            files.write_json(self._path, self.record)

    def _cache_path(self, name: str) -> Path:
        return self._cache / "snapshots" / self.commit / name

    def _has_file(self, name: str) -> bool | None:
        """Returns whether the commit has the file, or None if the cache does not say."""
        if "files" in self.record:
            return name in self.record["files"]
        if self._cache_path(name).is_file():
            return True
        return False if (self._cache / ".no_exist" / self.commit / name).is_file() else None

    def _ask_for_conversion(self) -> str | None:
        from huggingface_hub import HfApi

        api = HfApi()
        with _hub_request(self.model, "its pull requests"):
            for request in api.get_repo_discussions(
                self.repository,
                author=_CONVERTER,
                discussion_type="pull_request",
                discussion_status="open",
            ):
                # Anyone can open a pull request, with any weights.
                if (request.author, request.title) == (_CONVERTER, _CONVERSION):
                    history = api.list_repo_commits(self.repository, revision=request.git_reference)
                    if history[1].commit_id == self.commit:
                        return str(history[0].commit_id)
        return None


ModelFiles = LocalModel | Snapshot


def files_of(model: str) -> ModelFiles:
    """Returns the folder of that name, or else the commit that the name has on the hub."""
    if model and (folder := files.user_path(model)).is_dir():
        return LocalModel(folder)
    from huggingface_hub.utils import validate_repo_id

    repository, _, revision = model.partition("@")
    try:
        validate_repo_id(repository)
    except ValueError as error:
        raise JaxratError(f"hf:{model} is neither a folder nor a model's name.") from error
    held = held_commits()
    snapshot = _resolve(model, held.get(model) or revision or "main")
    if not commit_in(model):
        held[model] = snapshot.commit
    return snapshot


def _resolve(model: str, revision: str) -> Snapshot:
    """Returns the revision's commit, or its newest fully cached one if the hub is unreachable."""
    from huggingface_hub import is_offline_mode

    given = Snapshot(model, revision) if _COMMIT.fullmatch(revision) else None
    if given and ("files" in given.record or (_outage() and given.is_whole())):
        return given
    candidates = [given] if given else _earlier_snapshots(model, revision)
    cached = next(filter(Snapshot.is_whole, candidates), None)
    try:
        newest = _ask_for_commit(model, revision)
        if cached and cached.commit != newest.commit:
            for name in newest.needed_files():  # The hub may name a commit, and not serve it.
                newest.find(name)
    except UnreachableError as error:
        if not cached:
            raise
        if not (given or is_offline_mode()):
            warn(
                f"hf:{model} is read from the cache, at commit {cached.commit[:7]}, which may not "
                f"be its newest: {error.problem}. HF_HUB_OFFLINE=1 skips asking the hub."
            )
        return cached
    return newest


def _ask_for_commit(model: str, revision: str) -> Snapshot:
    from huggingface_hub import HfApi

    repository = model.partition("@")[0]
    with _hub_request(model, f"hf:{model}"):
        info = HfApi().model_info(repository, revision=revision, timeout=_ANSWER_SECONDS)
    if not (_COMMIT.fullmatch(info.sha or "") and info.siblings):
        raise JaxratError(f"The hub names no commit or no files of hf:{model}. Give hf:FOLDER.")
    snapshot = Snapshot(model, str(info.sha))
    seen = snapshot.record.get("seen", {}) | {revision: time.time()}
    snapshot.remember(files=[file.rfilename for file in info.siblings], seen=seen)
    return snapshot


def _earlier_snapshots(model: str, revision: str) -> list[Snapshot]:
    """Returns the commits that the cache has recorded for the revision, newest first."""
    cache = _cache_of(model.partition("@")[0])
    recorded = (Snapshot(model, path.stem) for path in cache.glob(".jaxrat/*.json"))
    dated = [(each.record.get("seen", {}).get(revision), each) for each in recorded]
    if (reference := cache / "refs" / revision).is_file():
        dated.append((reference.stat().st_mtime, Snapshot(model, reference.read_text().strip())))
    return [each for when, each in sorted(dated, key=lambda pair: -(pair[0] or 0)) if when]


def _cache_of(repository: str) -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE) / f"models--{repository.replace('/', '--')}"


def _outage() -> _Outage | None:
    from huggingface_hub import constants

    outage = _outages.get(constants.ENDPOINT)
    return outage if outage and time.monotonic() < outage.ends else None


@contextlib.contextmanager
def _hub_request(model: str, wanted: str) -> Iterator[None]:
    """Turns a failed request in the block into an `UnreachableError`."""
    import huggingface_hub as hub

    def failure(problem: str, advice: str = "Try again") -> UnreachableError:
        folder = f"Or give hf:FOLDER, a folder with the model's {_NEEDED}"
        return UnreachableError(f"Cannot get {wanted}: {problem}. {advice}. {folder}.", problem)

    if hub.is_offline_mode():
        raise failure("HF_HUB_OFFLINE is set, and the cache lacks part of it", "Unset that")
    if (outage := _outage()) and outage.was_slow:
        raise failure(outage.problem, "Try again in a minute")
    start = time.monotonic()
    try:
        yield
    except hub.errors.GatedRepoError as error:
        page = f"{hub.constants.ENDPOINT}/{model.partition('@')[0]}"
        raise JaxratError(
            f"hf:{model} is gated. Ask for access at {page}, and {_LOG_IN}."
        ) from error
    except Exception as error:  # The client's errors have no common base.
        if isinstance(error, hub.errors.HfHubHTTPError):
            problem = f"the server answered {(status := error.response.status_code)}"
            if status in (401, 403, 404):
                advice = f"Check the model's name. If it is private, {_LOG_IN}"
                raise failure(problem, advice) from error
        elif isinstance(error, OSError) and error.errno:  # The cache's disk is at fault.
            cache = hub.constants.HF_HUB_CACHE
            raise JaxratError(
                f"Cannot save {wanted} in {cache}: {error.strerror}. HF_HOME moves that cache."
            ) from error
        else:
            problem = f"no connection ({type(error).__name__})"
        now = time.monotonic()
        was_slow = now - start > _ANSWER_SECONDS / 2
        _outages[hub.constants.ENDPOINT] = _Outage(problem, now + _OUTAGE_SECONDS, was_slow)
        raise failure(problem) from error
