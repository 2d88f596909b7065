# A KubeRay cluster with a GPU worker for each of two sites. The service runs in its head's pod. See docs/deployment/containers.md.
# There, with these settings:
#   pool.address=rescind-head-svc:6379
#   pool.nodes={"*": "site-a", "hospital-b": "site-b"}
#   pool.gpus=0.25
#   pool.cache=/cache
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: rescind
spec:
  rayVersion: "2.61.0"
  headGroupSpec:
    serviceType: ClusterIP
    rayStartParams:
      # No client's work is placed here.
      num-cpus: "0"
      num-gpus: "0"
      include-dashboard: "false"
      dashboard-host: "127.0.0.1"
      disable-usage-stats: "true"
      node-manager-port: "6380"
    template:
      spec:
        automountServiceAccountToken: false
        securityContext: &user
          runAsNonRoot: true
          runAsUser: 10001
          runAsGroup: 10001
          fsGroup: 10001
          # Otherwise each start would open the workspace's keys to the group.
          fsGroupChangePolicy: OnRootMismatch
          seccompProfile: {type: RuntimeDefault}
        containers:
          - name: ray
            # Built from infra/Dockerfile. Name your own registry here: this host does not exist.
            image: &image registry.invalid/rescind:0.2.0
            securityContext: &confined
              allowPrivilegeEscalation: false
              capabilities: {drop: [ALL]}
            env: &env
              - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
              # Otherwise the head reports to Ray's makers that its usage statistics are off.
              - {name: RAY_USAGE_STATS_REPORT_URL, value: ""}
              - {name: RAY_AUTH_MODE, value: token}
              - name: RAY_AUTH_TOKEN
                valueFrom:
                  secretKeyRef: {name: rescind-ray, key: token}
              - {name: HOME, value: /home/rescind}
            # The passwords for `servers.*`, if you use any. The workers get none.
            envFrom: &servers
              - secretRef: {name: rescind-servers, optional: true}
            ports:
              - {name: gcs-server, containerPort: 6379}
            # KubeRay's own probes ask the dashboard and its agent.
            readinessProbe: &raylet
              tcpSocket: {port: 6380}
            livenessProbe: &alive
              <<: *raylet
              initialDelaySeconds: 60
              failureThreshold: 12
            resources:
              limits: {cpu: "4", memory: 16Gi}
            volumeMounts: &mounts
              - {name: workspace, mountPath: /workspace}
              - {name: cache, mountPath: /cache}
              - {name: bootstrap, mountPath: /home/rescind/ray_bootstrap_config.yaml, subPath: ray_bootstrap_config.yaml}
              - {name: ray-session, mountPath: /tmp/ray}
              - {name: shared-mem, mountPath: /dev/shm}
          # It is a driver on the head's node, so it needs that node's sockets and shared memory.
          - name: serve
            image: *image
            securityContext: *confined
            command:
              - sh
              - -c
              - |
                until [ -e /workspace/main/dvc.lock ]; do sleep 5; done
                exec rescind -C /workspace/main serve --host=0.0.0.0 --port=8080
            env: *env
            envFrom: *servers
            ports:
              - {name: console, containerPort: 8080}
            resources:
              limits: {cpu: "4", memory: 16Gi}
            volumeMounts: *mounts
        volumes:
          - name: ray-session
            emptyDir: {}
          - name: shared-mem
            emptyDir: {medium: Memory}
          - name: workspace
            persistentVolumeClaim: {claimName: rescind-workspace}
          - name: cache
            emptyDir: {}
          - name: bootstrap
            configMap: {name: rescind-ray}
  workerGroupSpecs:
    - &site
      groupName: site-a
      replicas: 1
      minReplicas: 1
      maxReplicas: 1
      rayStartParams:
        # KubeRay hands this to a shell, hence the inner quotes. It takes the CPUs and GPUs from the limits.
        resources: "'{\"site-a\": 1}'"
        node-manager-port: "6380"
      template:
        spec:
          automountServiceAccountToken: false
          securityContext: *user
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: ray
              image: *image
              securityContext: *confined
              env: *env
              readinessProbe: *raylet
              livenessProbe: *alive
              resources:
                limits: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "1"}
              volumeMounts:
                - {name: cache, mountPath: /cache}
          # It goes with the pod, so no node keeps features where a purge cannot find them.
          volumes:
            - name: cache
              emptyDir: {}
    - <<: *site
      groupName: site-b
      rayStartParams:
        resources: "'{\"site-b\": 1}'"
        node-manager-port: "6380"
---
# Without this file in its home, Ray's head queries cloud metadata addresses even with usage statistics off.
apiVersion: v1
kind: ConfigMap
metadata:
  name: rescind-ray
data:
  ray_bootstrap_config.yaml: "{}"
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: rescind-workspace
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 100Gi}
---
# The nodes talk to each other and to the cluster's DNS, and to nothing else.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: rescind-ray
spec:
  podSelector:
    matchLabels: {ray.io/cluster: rescind}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {ray.io/cluster: rescind}
  egress:
    - to:
        - podSelector:
            matchLabels: {ray.io/cluster: rescind}
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: kube-system}
          podSelector:
            matchLabels: {k8s-app: kube-dns}
      ports:
        - {protocol: UDP, port: 53}
        - {protocol: TCP, port: 53}
---
# The head also reaches the servers that carry this label. For one outside the namespace, add its ipBlock.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: rescind-servers
spec:
  podSelector:
    matchLabels: {ray.io/cluster: rescind, ray.io/node-type: head}
  policyTypes: [Egress]
  egress:
    - to:
        - podSelector:
            matchLabels: {app.kubernetes.io/part-of: rescind}
---
apiVersion: v1
kind: Service
metadata:
  name: rescind-console
spec:
  selector: {ray.io/cluster: rescind, ray.io/node-type: head}
  ports:
    - {name: console, port: 8080, targetPort: console}
---
# Only pods with this label, such as your TLS proxy's, reach the console and the API.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: rescind-console
spec:
  podSelector:
    matchLabels: {ray.io/cluster: rescind, ray.io/node-type: head}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {rescind/caller: "true"}
      ports:
        - {protocol: TCP, port: 8080}
