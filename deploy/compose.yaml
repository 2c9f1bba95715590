# A coordinator and three sites on one machine, to try gnnmed out. Set them up with compose.sh.
# Only the coordinator listens, and each site has a network that no other site is on.
name: gnnmed

x-party: &party
  image: gnnmed
  pull_policy: never
  restart: unless-stopped
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-site: &site
  <<: *party
  command: [site, run]
  healthcheck:
    test: [CMD, gnnmed, site, health]
    interval: 1m
    start_period: 1m

services:
  coordinator:
    <<: *party
    build: {context: .., dockerfile: deploy/Dockerfile}
    command: [server, run]
    networks: [site1, site2, site3]
    volumes: ["coordinator:/var/lib/gnnmed", "exchange:/exchange"]
    healthcheck:
      test: [CMD, gnnmed, server, health]
      interval: 1m
      start_period: 1m
  site1:
    <<: *site
    networks: [site1]
    volumes: ["site1:/var/lib/gnnmed", "anchors1:/var/lib/gnnmed-anchors", "exchange:/exchange:ro"]
  site2:
    <<: *site
    networks: [site2]
    volumes: ["site2:/var/lib/gnnmed", "anchors2:/var/lib/gnnmed-anchors", "exchange:/exchange:ro"]
  site3:
    <<: *site
    networks: [site3]
    volumes: ["site3:/var/lib/gnnmed", "anchors3:/var/lib/gnnmed-anchors", "exchange:/exchange:ro"]

networks:
  site1: {internal: true}
  site2: {internal: true}
  site3: {internal: true}

# `exchange` stands in for e-mail and for the hospitals' disks: invitations and synthetic data.
volumes:
  coordinator:
  exchange:
  site1:
  site2:
  site3:
  anchors1:
  anchors2:
  anchors3:
