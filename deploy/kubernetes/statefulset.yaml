apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: olstream
  labels:
    app.kubernetes.io/name: olstream
spec:
  serviceName: olstream
  # Workers need no order, and one that is restoring must not hold back the next.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: olstream
  template:
    metadata:
      labels:
        app.kubernetes.io/name: olstream
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: worker
          image: olstream
          # A pod that returns under its old id ends its predecessor's open transaction at once.
          args: [run, /etc/olstream/job.toml, --id, $(POD_NAME)]
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
          envFrom:
            - secretRef:
                name: olstream-kafka # BROKERS, KAFKA_USERNAME, KAFKA_PASSWORD, KAFKA_CA
          ports:
            - name: metrics
              containerPort: 9464
          startupProbe:
            httpGet: { path: /livez, port: metrics }
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /livez, port: metrics }
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: metrics }
            periodSeconds: 5
            timeoutSeconds: 5
          # The worker reads the memory limit, and stops with a message before it would pass it.
          resources:
            requests: { cpu: "1", memory: 2Gi }
            limits: { memory: 2Gi }
          # `kubectl describe pod` then shows why a worker stopped.
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - { name: state, mountPath: /var/lib/olstream }
            - { name: job, mountPath: /etc/olstream, readOnly: true }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: job
          configMap:
            name: olstream-job
        - name: tmp
          emptyDir:
            sizeLimit: 256Mi
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 5Gi
