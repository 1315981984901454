# sayso over PostgreSQL. docs/server.md has the steps.
services:
  sayso:
    build: .
    command: ["serve", "--host", "0.0.0.0", "--port", "8000", "--workers", "2"]
    environment:
      SAYSO_TOKEN: ${SAYSO_TOKEN:?set SAYSO_TOKEN to a long random text}
      SAYSO_LEDGER: postgresql://sayso@postgres/sayso
      PGPASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}
      SAYSO_POLICY: /etc/sayso/policy.toml
    env_file:
      - path: providers.env # the variables that the policy's `key_env` names
        required: false
    ports: ["127.0.0.1:8000:8000"]
    volumes:
      - home:/data
      - type: bind
        source: ${SAYSO_POLICY:?set SAYSO_POLICY to the path of a policy file}
        target: /etc/sayso/policy.toml
        read_only: true
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    stop_grace_period: 30s
    depends_on:
      postgres:
        condition: service_healthy

  # The shared console, for your TLS proxy to serve. docs/approve-from-a-phone.md has the steps.
  console:
    profiles: [console]
    build: .
    command:
      - console
      - --shared
      - --url=${SAYSO_CONSOLE_URL:-}
      - --host=0.0.0.0
      - --port=8001
      - --proxy=172.16.0.0/12,192.168.0.0/16 # a proxy on the host arrives from Docker's own network
    environment:
      SAYSO_LEDGER: postgresql://sayso@postgres/sayso
      PGPASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}
    ports: ["127.0.0.1:8001:8001"]
    volumes: ["home:/data"]
    healthcheck:
      test: ["CMD", "python", "-c", "import urllib.request as web; web.urlopen('http://127.0.0.1:8001/enrol')"]
    restart: on-failure # until `sayso serve` has made the ledger
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    depends_on: [sayso]

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: sayso
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}
    volumes: ["ledger:/var/lib/postgresql/data"]
    healthcheck:
      test: ["CMD", "pg_isready", "--host", "127.0.0.1", "--username", "sayso"]
      interval: 2s
      retries: 30

volumes:
  home:
  ledger:
