"""Causes incidents on real model servers, and scores streamtap's first finding."""
