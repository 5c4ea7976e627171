# A StatefulSet, so that a replica keeps its mirror over a restart. Kafka decides which one is active.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: strandline
  labels: { app.kubernetes.io/name: strandline }
spec:
  replicas: 2
  serviceName: strandline
  # The active replica is not ready until its first load ends, and the standby need not wait for that.
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app.kubernetes.io/name: strandline }
  template:
    metadata:
      labels: { app.kubernetes.io/name: strandline }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 10
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: strandline }
      containers:
        - name: strandline
          image: strandline
          args: [run, --log-format, json]
          # `kubectl describe` then shows the error that ended a replica.
          terminationMessagePolicy: FallbackToLogsOnError
          env:
            - { name: PGSSLMODE, value: verify-full }
            - { name: PGSSLROOTCERT, value: /etc/strandline/ca.pem }
            - { name: DATABASE_URL, valueFrom: { secretKeyRef: { name: strandline, key: database-url } } }
            - { name: KAFKA_BROKERS, valueFrom: { secretKeyRef: { name: strandline, key: kafka-brokers } } }
            - { name: KAFKA_USER, valueFrom: { secretKeyRef: { name: strandline, key: kafka-user } } }
            - { name: KAFKA_PASSWORD, valueFrom: { secretKeyRef: { name: strandline, key: kafka-password } } }
            - { name: REGISTRY_URL, valueFrom: { secretKeyRef: { name: strandline, key: registry-url } } }
            - { name: REGISTRY_USER, valueFrom: { secretKeyRef: { name: strandline, key: registry-user } } }
            - { name: REGISTRY_PASSWORD, valueFrom: { secretKeyRef: { name: strandline, key: registry-password } } }
          ports:
            - { name: http, containerPort: 9187 }
          # /healthz stays 200 through outages and replay, which a restart would not shorten.
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: { cpu: 250m, memory: 256Mi }
            # `verify` and `diff`, run with `kubectl exec`, count against this too.
            limits: { memory: 1Gi }
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: settings, mountPath: /etc/strandline, readOnly: true }
            - { name: state, mountPath: /var/lib/strandline }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: settings
          projected:
            defaultMode: 288 # 0440
            sources:
              - configMap: { name: strandline }
              - secret:
                  name: strandline
                  items:
                    - { key: database-password, path: database-password }
                    - { key: ca.pem, path: ca.pem }
        - name: tmp
          emptyDir: {}
  volumeClaimTemplates:
    - metadata: { name: state }
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 10Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: strandline
  labels: { app.kubernetes.io/name: strandline }
  annotations:
    prometheus.io/scrape: "true"
    prometheus.io/port: "9187"
spec:
  clusterIP: None
  # A replica that is failing is the one whose metrics matter most.
  publishNotReadyAddresses: true
  selector: { app.kubernetes.io/name: strandline }
  ports:
    - { name: http, port: 9187, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: strandline
  labels: { app.kubernetes.io/name: strandline }
spec:
  maxUnavailable: 1
  # An outage of the database must not keep nodes from being drained.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app.kubernetes.io/name: strandline }
