apiVersion: v1
kind: Service
metadata:
  name: olstream
  labels:
    app.kubernetes.io/name: olstream
spec:
  clusterIP: None
  # A restoring worker is not ready, and that is when its metrics matter most.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: olstream
  ports:
    - name: metrics
      port: 9464
      targetPort: metrics
