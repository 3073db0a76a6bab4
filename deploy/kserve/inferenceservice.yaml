# Named after a model in the repository, because KServe's URL is /v2/models/NAME/infer.
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: market
  annotations:
    prometheus.io/scrape: "true"
    prometheus.io/port: "8000"
    # KServe would otherwise be free to point the scrape at its proxy's own metrics.
    serving.kserve.io/enable-prometheus-scraping: "false"
spec:
  predictor:
    minReplicas: 1
    maxReplicas: 10
    enableServiceLinks: false
    containers:
      - name: kserve-container
        image: demur:cpu # the image that you pushed
        ports:
          - {containerPort: 8000, protocol: TCP}
        env:
          - {name: PROTOCOL, value: v2}
          - {name: STORAGE_URI, value: "pvc://demur-models/"}
          - {name: DEMUR_MODELS, value: /mnt/models}
          - name: DEMUR_API_KEY
            valueFrom:
              secretKeyRef: {name: demur, key: api-key}
          - name: DEMUR_JOURNAL
            valueFrom:
              secretKeyRef: {name: demur, key: journal, optional: true}
        readinessProbe:
          httpGet: {path: /v2/health/ready, port: 8000}
          periodSeconds: 5  # Knative refuses a timeout without it
          timeoutSeconds: 3  # it asks the journal, for up to 2
        resources:
          requests: {cpu: "2", memory: 1Gi}
          limits: {cpu: "2", memory: 2560Mi}
