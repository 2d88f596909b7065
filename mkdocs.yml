site_name: Rescind
site_description: Machine unlearning for federated models, with signed receipts
theme:
  name: material
  # The default fetches fonts from another host.
  font: false
  palette: {primary: teal, accent: teal}
  features: [navigation.sections, navigation.footer, content.code.copy]
extra_css: [tables.css]
markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 2}
validation: {omitted_files: warn, unrecognized_links: warn, anchors: warn}

nav:
  - Overview: index.md
  - install.md
  - Tutorial: tutorial.md
  - Guides:
      - guides/engineer.md
      - methods.md
      - guides/privacy-officer.md
      - guides/reviewer.md
      - guides/service.md
      - guides/operations.md
      - guides/coordinator.md
      - guides/site-operator.md
  - Concepts:
      - concepts/life-of-a-request.md
      - concepts/guarantees.md
      - concepts/gate.md
      - concepts/what-is-deleted.md
      - concepts/what-leaves-a-site.md
      - concepts/glossary.md
      - concepts/architecture.md
  - Models:
      - models/tables.md
      - models/images.md
      - models/retrieval.md
      - models/speech.md
      - models/your-network.md
      - models/imported.md
  - Methods:
      - methods/exact.md
      - methods/certified.md
      - methods/ease.md
      - methods/f2l2.md
      - methods/orthograd.md
      - methods/baselines.md
      - methods/proofs.md
  - Deployment:
      - deployment/serving.md
      - deployment/flare.md
      - deployment/servers.md
      - deployment/containers.md
  - Reference:
      - reference/commands.md
      - reference/params.md
      - reference/api.md
      - reference/python.md
      - reference/data.md
      - reference/requests.md
      - reference/receipts.md
      - reference/metrics.md
      - reference/attacks.md
      - reference/workspace.md
      - reference/extending.md
  - Benchmarks:
      - Overview: benchmarks/index.md
      - benchmarks/closed-form.md
      - benchmarks/gate.md
      - benchmarks/ease.md
      - benchmarks/f2l2.md
      - benchmarks/certified.md
      - benchmarks/orthograd.md
      - benchmarks/service.md
      - benchmarks/sites.md
      - benchmarks/speed.md
      - benchmarks/examples.md
