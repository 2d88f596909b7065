# Rescind's parameters. An unknown key is an error.
seed: 0  # Keys every split, partition and training stream.
task: "classify"  # classify, regress, retrieve, transcribe, or the name of a plug-in's task.

data:  # Takes effect at ingestion. Fixed once a request is filed.
  source: "bundled:digits"  # A table or a folder of class folders. Read at ingestion only.
  media_folder: null  # Where relative image and audio paths start. null: beside the source.
  encoding: null  # The encoding of a text source, such as cp1252 or utf-16. null: UTF-8.
  decimal_mark: null  # Settles numbers such as 1,200. null: the other cells do.
  columns:  # The source's name for each role.
    id: "id"  # Names a record. Absent: a digest of the row's content.
    subject: "subject"  # Names the person behind a record. Absent: each record is its own subject.
    client: "client"  # Names the client that holds a record. Absent: a seeded partition.
    split: "split"  # train, test, public or holdout. Splits that are absent are drawn.
    label: "label"  # The class.
    image: "image"  # Image paths or bytes.
    captions: "captions"  # One caption or a list of them.
    audio: "audio"  # Audio paths or bytes: WAV, FLAC, Ogg or MP3, up to 30 seconds each.
    text: "text"  # What is said in the clip.
    image_embedding: "image_embedding"  # Precomputed image features, in place of a backbone.
    text_embedding: "text_embedding"  # Precomputed text features, in place of a backbone.
  ignore: []  # Columns that are neither stored nor used as features.
  text: []  # Columns of free text, which model.text_encoder reads beside the features.
  categorical: []  # Columns of numeric codes to treat as categories.
  splits:  # Drawn by seed and subject, for each split that the source lacks.
    test: 0.15  # Fraction of subjects that measure utility.
    public: 0.1  # Fraction of subjects whose records the server holds.
    holdout: 0.1  # Fraction of subjects never trained on: the audit's non-members.

model:  # Takes effect at the next `rescind train`.
  backbone: null  # A timm, open_clip or transformers model, by name or folder.
  image_size: null  # Side of an image. null: the backbone's own. With no backbone, the head reads the pixels.
  greyscale: false  # classify: read raw pixels as one channel, not three.
  head: "ridge"  # kernel, ridge, softmax, mlp, cnn, pretrained (the backbone's own) or factory. For retrieve: cca.
  random_features: 2048  # kernel: the most random features. Cost grows as their square.
  known_subjects: false  # kernel: choose it for new rows of the people that it is trained on.
  factory: null  # package.module:build, where build(inputs, outputs) returns your nn.Module.
  checkpoint: null  # A state dict of that module to start from. It then gets unscaled inputs.
  loss: null  # package.module:name of your loss, of outputs and labels. null: the head's own.
  class_weight: null  # balanced weights each class by its inverse frequency.
  text_encoder: "sentence-transformers/all-MiniLM-L6-v2@1110a243fdf4706b3f48f1d95db1a4f5529b4d41"  # The frozen sentence encoder that reads data.text: a hub name or folder.
  fine_tune: null  # classify: train lora or the last_block too. null: neither, but a pretrained head gets lora.
  solver: "auto"  # auto solves a ridge head in closed form; fedavg trains it in rounds, like the other heads.
  ridge: 0.001  # classify: μ in the penalty (μ/2)‖w‖², on every parameter. Unused in fine-tuning.
  hidden: [64]  # Widths of the hidden layers of an mlp, or of a cnn's dense ones.
  filters: [8, 16]  # Channels of the cnn's convolutions. Each halves the image's side.
  activation: "relu"  # Of an mlp or cnn: relu, or smelu, which is smooth.
  linearise: false  # Pretrain the mlp or cnn on the public split, then train its first-order expansion, as fedremoval needs.
  pretrain_steps: 1000  # Adam steps of that pretraining.
  clip_norm: null  # classify: longest feature vector, its constant 1 included (typically 1.4). null: no clipping.
  fit_on: "clients"  # Whose records the scaler, vocabulary and class list are fitted on.
  max_categories: 100  # Most frequent categories kept for each column.
  min_category_records: 2  # Records that a category needs to get a feature.
  min_category_subjects: 1  # A client names a category or class only if so many people share it.
  lora:  # classify and retrieve: the LoRA adapters of a backbone.
    depth: "output"  # Where they sit: a number k (the last k blocks), all, or output (the embeddings; classify: as 1).
    layers: "mlp"  # Which layers of a block get one: mlp_output (the cheapest), mlp, or all (attention too).
    rank: 64  # Rank of each adapter.
    train_a: false  # Train A as well as B. FedAvg's mean of the factors is then not the mean of B·A.
    logit_scale: 50.0  # Fixed multiplier of the cosines in the contrastive loss.
  speech:  # transcribe: the language, and the LoRA adapters of Whisper.
    language: "en"  # What is spoken, by Whisper's code for it.
    blocks: 2  # The decoder's first blocks get an adapter, on their cross-attention's output.
    rank: 8  # Rank of each adapter.
    train_a: true  # Train A as well as B. false makes FedAvg's mean exact, and suppression harder.

federation:  # The clients and their training.
  clients: 10  # Clients to make when the source names none.
  partition: "iid"  # iid, or dirichlet for clients skewed by label.
  dirichlet_alpha: 0.5  # Smaller is more skewed.
  rounds: 30  # FedAvg rounds.
  client_fraction: 1.0  # Fraction of the clients sampled for each round.
  local_epochs: 2  # Passes that a client makes over its records in a round.
  batch_size: 64  # Most records in one step.
  learning_rate: null  # Step size. null: the model's own for sgd, 0.001 for adamw.
  optimizer: "sgd"  # What a client steps with. adamw starts afresh in each round.
  weight_decay: 0.0  # Each step shrinks the weights by this times the learning rate.
  lr_schedule: "constant"  # cosine falls to a twentieth by the last round.

certification:  # Takes effect at the next `rescind train`.
  mode: "none"  # none; for r2d and d2d: fedavg (whole clients only), sgd or full_batch; for fedremoval: residual.
  epsilon: 1.0  # ε of all the certified erasures between two retrainings, together.
  delta: 1e-05  # δ of the same.
  sigma: 0.01  # Noise on every weight of every model released, the first included.
  erasures: 4  # Erasures that share ε and δ. The next one retrains.
  radius: null  # Project the weights on a ball of this radius. null: no projection.
  local_steps: 5  # fedavg: steps that every client takes in a round, in place of epochs.

pool:  # Where the clients run.
  backend: "ray"  # Run the clients on Ray actors, or in this process.
  address: null  # A Ray cluster of which this machine is a node. null: start Ray locally.

  nodes: {}  # For each client, the Ray resource of its node. "*" stands for all others.
  cache: null  # A folder on each of the cluster's nodes for cached features. null: none.
  actors: null  # Actors that share the clients. null: as many as fit, up to 8.
  cpus: 1.0  # CPUs for each actor; rounded up, also its thread count.
  gpus: null  # GPUs for each actor, such as 0.25. null: an even part of those present.
  retries: 2  # Further tries for a failed client, before the run fails.

sites:  # How a coordinator reaches the sites that keep their own data.
  transport: "ray"  # ray within one organisation, flare between organisations, or local for sites in this process.
  flare_admin: null  # flare: the folder of the admin's startup kit.
  timeout_seconds: 600.0  # How long a site may take to answer one message.
  max_reply_megabytes: 1024.0  # A larger reply fails the run.

erase:  # What `rescind erase` does.
  method: "auto"  # The default method. auto escalates from the cheapest that can pass the gate.
  candidates: ["ease", "orthograd"]  # The empirical methods that auto may try, in order.
  methods: null  # Methods that training stores state for. null: all that suit the model.
  state_days: 90  # Days after an inexact erasure until the state that it shaped is deleted.
  promotion: "auto"  # auto promotes exact and certified results; review leaves every result to `rescind promote`.

retain:  # What orthograd and its baselines are given to keep.
  source: "auto"  # The forget client's other records, or the public split. auto: the first of those that has any.
  proxy: null  # A table or folder from another source, used in place of either.
  max_records: null  # Most retained records that a forget client uses. null: all.

audit:  # Which attacks test a result.
  level: "standard"  # quick trains nothing; standard, a fifth of a retraining at most; thorough, shadow models.
  shadows: 16  # thorough: shadow models, an even number. Each costs a training.
  triggers: null  # A table or folder of backdoor inputs, labelled as the attacker wants.
  min_subjects: 10  # Figures on fewer erased people than this are withheld.

gate:  # What a result must show to pass.
  least_guarantee: "empirical"  # The weakest that may pass.
  leakage_margin: 0.1  # How far an empirical result's attack AUC may be from 0.5.
  max_exposed_fraction: 0.0  # It cannot pass if attacks show that more of the forgotten records than this are exposed.
  metric: null  # What the next two apply to, such as auroc or rmse. null: the task's utility.
  max_utility_drop: 0.1  # How much worse an inexact result may be on the test records.
  min_utility: 0.0  # The figure that it must reach, or for an error stay under. 0: none.
  max_calibration_rise: null  # How much calibration error it may gain. null: any.
  max_suppressed_utility: 0.25  # Goal suppress: most utility left on the forgotten records, and on unseen ones like them.

compare:  # When the champion is compared with a retrained challenger.
  after_erasures: 10  # Approximate erasures since the last retraining. null: never.
  after_removed_share: 0.3  # Fraction of the training records that they removed.
  after_utility_drop: 0.1  # Test utility that they lost together.
  before_purge: "auto"  # Retrain beside an inexact result, for its review. auto: if that is cheap.
  cheap_seconds: 30.0  # Retraining is cheap if the last one took no longer than this.

schedule:  # Takes effect when `rescind serve` starts.
  cron: "0 2 * * *"  # When the open requests are erased: minute, hour, day, month, weekday.
  timezone: "UTC"  # Of cron, such as Europe/Berlin.
  immediately: false  # true: erase as requests arrive, and not only at those times.
  due_within_days: 3  # A request this near its due date is erased at once, and announced.
  poll_seconds: 30.0  # How often the inbox and the due dates are looked at.

service:  # The API and the console. Takes effect when `rescind serve` starts.
  hosts: []  # Host names that it answers to, beside those of loopback.
  requests_per_minute: 6000  # The most calls that one token or user may make.
  user_header: null  # The header in which a sign-on proxy names the user. null: tokens only.
  proxies: ["127.0.0.1"]  # The addresses from which that header is believed.

  roles: {}  # The role of each such user. "*" stands for all others.
  mlflow_page: null  # Where browsers find MLflow. null: servers.mlflow, if that is a web address.
  prefect_page: null  # Where browsers find Prefect. null: servers.prefect.

issuer:  # Named on each receipt, and signed with it.
  name: null  # The organisation that answers for the erasure.
  contact: null  # How the person can reach it, such as an e-mail address.

registry:  # MLflow's model registry.
  name: "rescind"  # The registered model's name in MLflow.
  endpoints: []  # Addresses where it is served. `verify` asks each for its version.

servers:  # null: embedded in the workspace. Passwords never go here.
  ledger: null  # postgresql://user@host/database. Given at init.
  mlflow: null  # An MLflow server's http(s) address, or a postgresql one. Given at init.
  artifacts: null  # s3://bucket/folder for MLflow's files. Given at init.
  data: null  # s3://bucket/folder, a DVC remote that each data version is pushed to.
  prefect: null  # A Prefect server's API, such as http://127.0.0.1:4200/api.
  work_pool: null  # The process work pool there that runs `serve`'s flows. null: serve itself.

methods: {}  # methods.<name>.<key>; `rescind methods NAME` lists the keys.
