# Runs /srv/data/job.toml every night on the cluster of cluster.yaml.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: distclass-nightly
spec:
  schedule: "15 2 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid # should it fire twice all the same, the job's lease lets one run publish
  startingDeadlineSeconds: 21600
  jobTemplate:
    spec:
      # A dead pod's lease lasts 2 minutes, and retries wait 10 s, 20 s, 40 s and so on. So the first three
      # may find the job held, and the last three come after. Raise this for a longer `lease`.
      backoffLimit: 6
      activeDeadlineSeconds: 72000 # 20 hours; a run that hangs would otherwise forbid every later one
      podFailurePolicy:
        rules:
          # Bad input and a tripped gate would only happen again. A lease that is held may be a dead pod's.
          - action: FailJob
            onExitCodes: { containerName: job, operator: In, values: [2, 3] }
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            runAsGroup: 10001
            fsGroup: 10001
            fsGroupChangePolicy: OnRootMismatch
            seccompProfile: { type: RuntimeDefault }
          containers:
            - name: job
              image: distclass:0.2.0
              command: [distclass, run, /srv/data/job.toml, --scheduler, "tls://distclass-scheduler:8786", --json]
              envFrom:
                - configMapRef: { name: distclass-tls }
              resources:
                requests: { cpu: 500m, memory: 2Gi }
                limits: { memory: 4Gi }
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
                  - { key: client.pem, path: client.pem }
            - name: data
              persistentVolumeClaim: { claimName: distclass-data }
