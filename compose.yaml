# The server with the example agents. docs/deployment.md says how to start it.
name: ripieno

x-confined: &confined
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  cpus: 1
  mem_limit: 512m
  # Longer than a server's shutdown_grace and a worker's grace. Docker's default of 10s would kill their calls.
  stop_grace_period: 2m

x-config: &config
  type: bind
  source: ./deploy/ripieno.toml
  target: /data/ripieno.toml
  read_only: true
  bind: {create_host_path: false}

x-node: &node
  <<: *confined
  image: ripieno-server
  pull_policy: build
  build: {context: ., target: server}
  tmpfs: [/tmp]
  volumes: [*config]
  # For the variables that the config names, such as a provider's api_key_env.
  env_file: [{path: .env, required: false}]

x-secrets: &server-secrets
  RIPIENO_ADMIN_KEY: ${RIPIENO_ADMIN_KEY:?set it to a long random string}
  OPENAI_API_KEY: ${OPENAI_API_KEY:-}
  ANTHROPIC_API_KEY: ${ANTHROPIC_API_KEY:-}

x-cluster-node: &cluster-node
  <<: *node
  profiles: [cluster]
  depends_on:
    postgres: {condition: service_healthy}
  environment:
    <<: *server-secrets
    RIPIENO_DB: postgres://ripieno:${POSTGRES_PASSWORD:-}@postgres/ripieno
  networks: [default, database]

services:
  server:
    <<: *node
    profiles: [single]
    environment: *server-secrets
    ports: ["127.0.0.1:7717:7717"]
    volumes: ["data:/data", *config]

  node1:
    <<: *cluster-node
    ports: ["127.0.0.1:7717:7717"]

  node2:
    <<: *cluster-node
    ports: ["127.0.0.1:7718:7717"]

  postgres:
    image: postgres:15
    profiles: [cluster]
    restart: unless-stopped
    cpus: 2
    mem_limit: 1g
    environment:
      POSTGRES_USER: ripieno
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-}
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, ripieno]
      interval: 2s
      retries: 30
    networks: [database]
    volumes: ["postgres:/var/lib/postgresql/data"]

  # An agent has a key for its own names, and none of a provider or of the database.
  python-agents:
    <<: *confined
    profiles: [agents]
    build: {context: ., target: python-agents}
    environment:
      RIPIENO_SERVER: &nodes server:7717,node1:7717,node2:7717
      RIPIENO_KEY: ${PYTHON_AGENTS_KEY:-}

  go-agents:
    <<: *confined
    profiles: [agents]
    build: {context: ., target: go-agents}
    mem_limit: 128m
    environment:
      RIPIENO_SERVER: *nodes
      RIPIENO_KEY: ${GO_AGENTS_KEY:-}

networks:
  database: {internal: true}

volumes:
  data:
  postgres:
