"""Accepts the certificates that Git, helm and kubectl accept, on every version of Python."""

import ssl


def lenient(context: ssl.SSLContext) -> ssl.SSLContext:
    """From 3.13 on, Python refuses a CA without keyUsage, which private ones and those of old clusters often lack."""
    context.verify_flags = context.verify_flags & ~ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
    return context


def trusting(authority: bytes = b"") -> ssl.SSLContext:
    """The system's authorities, or SSL_CERT_FILE's, and this one. Raises ValueError if it is not in PEM form."""
    context = lenient(ssl.create_default_context())
    if authority:
        try:
            context.load_verify_locations(cadata=authority.decode("ascii", "ignore"))
        except ssl.SSLError:
            raise ValueError("not a certificate in PEM form") from None
    return context
