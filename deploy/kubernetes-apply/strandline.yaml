# It keeps its position in the target, so it needs no volume of its own, and one replica is enough.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: strandline-apply
  labels: { app.kubernetes.io/name: strandline-apply }
spec:
  replicas: 1
  # The old process must be gone before a new one brings other options.
  strategy: { type: Recreate }
  selector:
    matchLabels: { app.kubernetes.io/name: strandline-apply }
  template:
    metadata:
      labels: { app.kubernetes.io/name: strandline-apply }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 10
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: strandline
          image: strandline
          args: [apply, --log-format, json]
          terminationMessagePolicy: FallbackToLogsOnError
          env:
            - { name: PGSSLMODE, value: verify-full }
            - { name: PGSSLROOTCERT, value: /etc/strandline/ca.pem }
            - { name: STRANDLINE_TARGET_PASSWORD_FILE, value: /etc/strandline/target-password }
            - { name: STRANDLINE_TARGET, valueFrom: { secretKeyRef: { name: strandline-apply, key: target-url } } }
            - { name: KAFKA_BROKERS, valueFrom: { secretKeyRef: { name: strandline-apply, key: kafka-brokers } } }
            - { name: KAFKA_USER, valueFrom: { secretKeyRef: { name: strandline-apply, key: kafka-user } } }
            - { name: KAFKA_PASSWORD, valueFrom: { secretKeyRef: { name: strandline-apply, key: kafka-password } } }
            - { name: REGISTRY_URL, valueFrom: { secretKeyRef: { name: strandline-apply, key: registry-url } } }
            - { name: REGISTRY_USER, valueFrom: { secretKeyRef: { name: strandline-apply, key: registry-user } } }
            - { name: REGISTRY_PASSWORD, valueFrom: { secretKeyRef: { name: strandline-apply, key: registry-password } } }
          ports:
            - { name: http, containerPort: 9187 }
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
            limits: { memory: 1Gi }
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: settings, mountPath: /etc/strandline, readOnly: true }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: settings
          projected:
            defaultMode: 288 # 0440
            sources:
              - configMap: { name: strandline-apply }
              - secret:
                  name: strandline-apply
                  items:
                    - { key: target-password, path: target-password }
                    - { key: ca.pem, path: ca.pem }
        # It holds the events that the target is behind, and three times the data in a load.
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: strandline-apply
  labels: { app.kubernetes.io/name: strandline-apply }
  annotations:
    prometheus.io/scrape: "true"
    prometheus.io/port: "9187"
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { app.kubernetes.io/name: strandline-apply }
  ports:
    - { name: http, port: 9187, targetPort: http }
