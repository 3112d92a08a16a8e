"""Fetches photos that are listed by their web addresses into the cache."""

import email.utils
import http.client
import threading
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor

from etils import epath

from chrf_jax.base import files
from chrf_jax.base.progress import image_bar
from chrf_jax.data import checks, images

AT_A_TIME = 4
MAX_BYTES = 100 * 10**6
MAX_SECONDS = 120.0  # for one photo
SILENT_SECONDS = 30.0
MAX_WAIT = 300.0  # the longest Retry-After that is sat out
PAUSES = 1.0, 4.0  # before each further try, where the server names no time
HOPELESS = 12  # photos in a row that a server does not answer for, before it is left alone
PASSING = 408, 429, 500, 502, 503, 504


def is_url(path: str) -> bool:
    return path[:8].lower().startswith(("http://", "https://"))


def file_for(url: str) -> epath.Path:
    key = files.checksum(url.encode())
    return _folder() / key[:2] / key


def _folder() -> epath.Path:
    return epath.Path(files.cache_folder()) / "data" / "downloads"


def fetch(urls: Collection[str], skip_failures: bool) -> set[str]:
    """Gives the addresses that failed. Each photo appears whole, so a second call goes on."""
    client = _Client()
    faults = {}
    _folder().mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(AT_A_TIME) as pool, image_bar("Downloading", len(urls)) as bar:
        try:
            for url, fault in zip(urls, pool.map(client.save, urls), strict=True):
                bar.update()
                if fault:
                    faults[url] = fault
        finally:
            client.stopped.set()
            pool.shutdown(cancel_futures=True)
    if faults:
        listing = file_for("\n".join(sorted(faults))).name
        cure = "Run again to try only these."
        checks.report(
            "Failed downloads", faults, _folder() / f"failed-{listing}.txt", cure, skip_failures
        )
    return set(faults)


class _Client:
    def __init__(self) -> None:
        self.stopped = threading.Event()
        self.not_before: dict[str, float] = {}  # by host, so that all threads wait
        self.unanswered: dict[str, int] = {}
        self.opener = urllib.request.OpenerDirector()
        self.opener.addheaders = [("User-Agent", "chrf_jax")]
        for handler in (  # with no handler for file: or ftp:, no redirect leads there
            urllib.request.ProxyHandler(
                {k: v for k, v in urllib.request.getproxies().items() if k in ("http", "https")}
            ),
            urllib.request.HTTPHandler(),
            urllib.request.HTTPSHandler(),
            urllib.request.HTTPRedirectHandler(),
            urllib.request.HTTPDefaultErrorHandler(),
            urllib.request.HTTPErrorProcessor(),
            urllib.request.UnknownHandler(),
        ):
            self.opener.add_handler(handler)

    def save(self, url: str) -> str:
        """Gives the fault, if any."""
        try:
            content = self._with_retries(url)
            images.from_bytes(content, side=1)  # an error page must not be kept as the photo
        except images.Unreadable as fault:
            return str(fault)
        except (ValueError, http.client.InvalidURL):
            return "not a valid address"
        file_for(url).parent.mkdir(exist_ok=True)
        files.write_bytes(file_for(url), content)
        return ""

    def _with_retries(self, url: str) -> bytes:
        host = urllib.parse.urlsplit(url).netloc
        if self.unanswered.get(host, 0) >= HOPELESS:
            raise images.Unreadable("not tried, since the server does not answer")
        for pause in (*PAUSES, 0.0):
            self._wait_for(host)
            try:
                content = self._get(url)
                self.unanswered[host] = 0
                return content
            except urllib.error.HTTPError as error:
                error.close()
                fault, self.unanswered[host] = f"HTTP {error.code}", 0
                if error.code not in PASSING:
                    raise images.Unreadable(fault) from None
                until = time.monotonic() + _seconds(error.headers.get("Retry-After", ""), pause)
                self.not_before[host] = max(until, self.not_before.get(host, 0))
            except http.client.InvalidURL:
                raise
            except (OSError, http.client.HTTPException) as error:
                fault = " ".join(str(getattr(error, "reason", error)).split())[:80] or "no answer"
                self.stopped.wait(pause)
        self.unanswered[host] = self.unanswered.get(host, 0) + 1
        raise images.Unreadable(fault)

    def _wait_for(self, host: str) -> None:
        while not self.stopped.is_set():
            if (left := self.not_before.get(host, 0) - time.monotonic()) <= 0:
                return
            if left > MAX_WAIT:
                raise images.Unreadable(f"the server asks for a pause of over {MAX_WAIT:g} s")
            self.stopped.wait(left)
        raise images.Unreadable("interrupted")

    def _get(self, url: str) -> bytes:
        deadline, content = time.monotonic() + MAX_SECONDS, bytearray()
        address = urllib.parse.quote(url, safe="%/:=&?~#+!$,;'@()*[]")
        with self.opener.open(address, timeout=SILENT_SECONDS) as response:
            size = response.length or 0
            while max(size, len(content)) <= MAX_BYTES and (chunk := response.read1(1 << 16)):
                content += chunk
                if time.monotonic() > deadline or self.stopped.is_set():
                    raise images.Unreadable(f"over the limit of {MAX_SECONDS:g} s")
        if max(size, len(content)) > MAX_BYTES:
            raise images.Unreadable(f"over the limit of {MAX_BYTES / 10**6:g} MB")
        if len(content) < size:
            raise OSError("the connection ended early")
        return bytes(content)


def _seconds(retry_after: str, otherwise: float) -> float:
    """The header holds seconds or a date."""
    if retry_after.strip().isdecimal():
        return float(retry_after)
    date = email.utils.parsedate_tz(retry_after)
    return email.utils.mktime_tz(date) - time.time() if date else otherwise
