#!/bin/sh
# Kubo's image runs this before each start. Asked by a host name, as here, Kubo
# would look that name up in DNSLink for every block.
ipfs config --json Gateway.NoDNSLink true
