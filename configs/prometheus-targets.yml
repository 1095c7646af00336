# The admin address of each gateway. Prometheus picks up changes by itself.
- targets:
    - 127.0.0.1:8091
