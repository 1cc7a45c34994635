# Stands in for the chart's `singleuser` policy, which covers only the Hub's namespace. Apply it
# in each user's namespace: without a policy, their pods can reach the whole cluster.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: singleuser
spec:
  podSelector:
    matchLabels:
      component: singleuser-server
  policyTypes: [Ingress, Egress]
  ingress:
    # From the Hub and the proxy
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: jupyterhub
          podSelector:
            matchLabels:
              hub.jupyter.org/network-access-singleuser: "true"
      ports:
        - port: notebook-port
  egress:
    # To the Hub
    - to:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: jupyterhub
          podSelector:
            matchLabels:
              component: hub
      ports:
        - port: 8081
    # To DNS, wherever the cluster runs it
    - ports:
        - { port: 53, protocol: UDP }
        - { port: 53, protocol: TCP }
    # To the internet, less the private and link-local ranges
    - to:
        - ipBlock:
            cidr: 0.0.0.0/0
            except: [10.0.0.0/8, 172.16.0.0/12, 192.168.0.0/16, 169.254.0.0/16]
