apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [cloud.yaml, worker.yaml]
images:
  - name: harness-cloud
    newName: localhost/harness-cloud # where you have pushed what `make image` built
    newTag: latest
