# A Dask cluster for distclass. It needs the secret `distclass-keys`, and the image where the nodes can pull it:
#   deploy/make-keys.sh ~/distclass-keys
#   kubectl create secret generic distclass-keys --from-file ~/distclass-keys
#   kubectl apply -f deploy/kubernetes
#   kubectl scale deployment distclass-worker --replicas 20
# The claim `distclass-data` needs a storage class with ReadWriteMany. Put job.toml at its root.
apiVersion: v1
kind: ConfigMap
metadata:
  name: distclass-tls
data:
  DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION: "True"
  DASK_DISTRIBUTED__COMM__TLS__CA_FILE: /srv/keys/ca.pem
  DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__CERT: /srv/keys/scheduler.pem
  DASK_DISTRIBUTED__COMM__TLS__WORKER__CERT: /srv/keys/worker.pem
  DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT: /srv/keys/client.pem
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: distclass-data
spec:
  accessModes: [ReadWriteMany] # every worker and the job see the same files
  resources:
    requests: { storage: 100Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: distclass-scheduler
spec:
  type: ClusterIP
  selector: { app: distclass-scheduler }
  ports:
    - { name: tls, port: 8786, targetPort: 8786 }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: distclass-scheduler
spec:
  replicas: 1
  strategy: { type: Recreate } # two at once would split the workers
  selector:
    matchLabels: { app: distclass-scheduler }
  template:
    metadata:
      labels: { app: distclass-scheduler }
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: scheduler
          image: distclass:0.2.0
          command: [dask, scheduler, --protocol, tls, --host, $(POD_IP), --port, "8786",
                    --no-dashboard, --dashboard-address, "127.0.0.1:8787"]
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: { fieldPath: status.podIP }
          envFrom:
            - configMapRef: { name: distclass-tls }
          ports:
            - containerPort: 8786
          startupProbe:
            exec: { command: [python, /srv/deploy/health.py, "8787"] }
            timeoutSeconds: 10
            periodSeconds: 5
            failureThreshold: 24
          livenessProbe:
            exec: { command: [python, /srv/deploy/health.py, "8787"] }
            timeoutSeconds: 10
            periodSeconds: 30
            failureThreshold: 10
          resources:
            requests: { cpu: "1", memory: 2Gi }
            limits: { memory: 4Gi }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: keys, mountPath: /srv/keys, readOnly: true }
      volumes:
        - name: keys
          secret:
            secretName: distclass-keys
            defaultMode: 288 # r--r-----
            items:
              - { key: ca.pem, path: ca.pem }
              - { key: scheduler.pem, path: scheduler.pem }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: distclass-worker
spec:
  replicas: 4
  selector:
    matchLabels: { app: distclass-worker }
  template:
    metadata:
      labels: { app: distclass-worker }
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch # else each start walks the whole archive
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: worker
          image: distclass:0.2.0
          # The container holds this memory limit, 70% more for the image decoders, and the nanny.
          command: [dask, worker, "tls://distclass-scheduler:8786", --nworkers, "1", --nthreads, "2",
                    --memory-limit, 4GB, --no-dashboard, --dashboard-address, "127.0.0.1:8787"]
          envFrom:
            - configMapRef: { name: distclass-tls }
          livenessProbe:
            exec: { command: [python, /srv/deploy/health.py, "8787"] }
            timeoutSeconds: 10
            periodSeconds: 30
            failureThreshold: 10
          resources:
            requests: { cpu: "2", memory: 7Gi }
            limits: { memory: 7Gi }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: keys, mountPath: /srv/keys, readOnly: true }
            - { name: data, mountPath: /srv/data }
      volumes:
        - name: keys
          secret:
            secretName: distclass-keys
            defaultMode: 288 # r--r-----
            items:
              - { key: ca.pem, path: ca.pem }
              - { key: worker.pem, path: worker.pem }
        - name: data
          persistentVolumeClaim: { claimName: distclass-data }
