# The admin address of the gateway of docker-compose.yml.
- targets:
    - gateway:8091
