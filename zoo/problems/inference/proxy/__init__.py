"""The OpenAI-compatible reverse proxy that `zoo proxy` runs. See docs/proxy.md."""
