"""Which certificates a server may show, for FFmpeg's TLS library and for Python's alike."""

from __future__ import annotations

import contextlib
import re
import socket
import ssl
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult

import certifi

from cotenant.errors import UsageError
from cotenant.sources.network.outages import SOCKET_SECONDS, Refusal

_PORTS = {"https": 443, "rtsps": 322}
_PEM = re.compile(r"-----BEGIN CERTIFICATE-----.+?-----END CERTIFICATE-----", re.S)


class Untrusted(Refusal):
    fix = (
        "If the camera has a certificate of its own, name its PEM file with --certificate, or "
        "with `certificate` in its Source or its [[sources]] table."
    )

    @classmethod
    def of(cls, error: ssl.SSLCertVerificationError) -> Untrusted:
        return cls(f"its certificate is not trusted ({error.verify_message.rstrip('.')})")


@dataclass(frozen=True)
class Trust:
    authorities: str  # a PEM file
    pinned_name: str | None = None  # which the certificate bears, if it is itself in that file

    @classmethod
    def of(cls, url: SplitResult, certificate: Path | None) -> Trust:
        """The user's file if it vouches for the server, or else this machine's authorities.

        Few cameras' certificates name their address, so one that is in the file need not.
        """
        if certificate and url.scheme in _PORTS:
            with contextlib.suppress(OSError):  # which the connection itself will meet, and report
                shown, fields = cls(str(certificate), "")._handshake(url)
                is_pinned = shown in read_certificates(certificate)
                return cls(str(certificate), _name_in(fields) if is_pinned else None)
        return cls(ssl.get_default_verify_paths().cafile or certifi.where())

    def ffmpeg_options(self) -> dict[str, str]:
        name = {"verifyhost": self.pinned_name} if self.pinned_name else {}
        return {"tls_verify": "1", "ca_file": self.authorities, **name}

    def context(self) -> ssl.SSLContext:
        context = ssl.create_default_context(cafile=self.authorities)
        context.verify_flags = ssl.VERIFY_X509_PARTIAL_CHAIN  # the file need not hold a root
        context.check_hostname = self.pinned_name is None
        return context

    def check(self, url: SplitResult) -> None:
        """Raise if the certificate is at fault. FFmpeg says only that there was an I/O error."""
        try:
            if url.scheme in _PORTS:
                self._handshake(url)
        except ssl.SSLCertVerificationError as error:
            raise Untrusted.of(error) from None
        except OSError:
            pass

    def _handshake(self, url: SplitResult) -> tuple[bytes | None, Any]:
        place = url.hostname, url.port or _PORTS[url.scheme]
        with (
            socket.create_connection(place, SOCKET_SECONDS) as plain,
            self.context().wrap_socket(plain, server_hostname=url.hostname) as secure,
        ):
            return secure.getpeercert(binary_form=True), secure.getpeercert()


def read_certificates(path: Path) -> list[bytes]:
    try:
        ssl.create_default_context(cafile=path)
        return list(map(ssl.PEM_cert_to_DER_cert, _PEM.findall(path.read_text("latin-1"))))
    except ssl.SSLError:
        raise UsageError(
            f"{path} holds no certificate in PEM form. Export it as PEM, or convert it with "
            "`openssl x509 -inform der -in FILE -out camera.pem`."
        ) from None
    except OSError as error:
        raise UsageError(f"Cannot read the certificate {path}: {error.strerror}.") from None


def _name_in(fields: Any) -> str | None:
    names = [*fields.get("subjectAltName", ()), *(p for part in fields["subject"] for p in part)]
    return next((name for kind, name in names if kind in ("DNS", "IP Address", "commonName")), None)
