# `nvflare provision -p project.yml -w kits` makes a startup kit for each participant.
api_version: 3
name: rescind
description: A Rescind coordinator and its sites

participants:
  # The name under which the sites reach the coordinator's machine.
  - {name: coordinator.example.org, type: server, org: coordinator, fed_learn_port: 8002}
  # One line for each site, with the name that `rescind site init --name` was given.
  - {name: north, type: client, org: north}
  - {name: south, type: client, org: south}
  # Rescind submits its jobs as this user. Its kit is sites.flare_admin.
  - {name: rescind@example.org, type: admin, org: coordinator, role: lead}

builders:
  - path: nvflare.lighter.impl.workspace.WorkspaceBuilder
  - path: nvflare.lighter.impl.static_file.StaticFileBuilder
  - path: nvflare.lighter.impl.cert.CertBuilder
  - path: nvflare.lighter.impl.signature.SignatureBuilder
