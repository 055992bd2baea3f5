apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - statefulset.yaml
  - service.yaml
  - scaling.yaml # needs KEDA; without this line there is one worker until you scale by hand

images:
  - name: olstream
    newName: registry.example.com/olstream
    newTag: 0.1.0

# The generated name carries a hash, so editing the job rolls the pods.
configMapGenerator:
  - name: olstream-job
    files: [job.toml]
