"""Layered estates that both tfcompose and Terragrunt can run."""

import json
import random
from dataclasses import dataclass
from enum import Enum
from pathlib import Path


class Provider(Enum):
    RANDOM = "random"
    AWS = "aws"
    AWS_PER_MEMBER = "aws, configured per member"


@dataclass(frozen=True)
class Shape:
    roots: int
    layers: int
    resources: int
    provider: Provider
    binaries: tuple[str, ...] = ("tofu",)
    on_s3: bool = False


SHAPES = {
    "aws": Shape(12, 4, 10, Provider.AWS, ("tofu", "terraform")),
    "large": Shape(200, 5, 25, Provider.RANDOM),
    "small": Shape(20, 5, 25, Provider.RANDOM, ("tofu", "terraform")),
    "aws-varied": Shape(12, 4, 10, Provider.AWS_PER_MEMBER),
    "chain": Shape(12, 12, 10, Provider.RANDOM),
    "s3": Shape(20, 5, 25, Provider.RANDOM, on_s3=True),
    "single": Shape(1, 1, 25, Provider.RANDOM),
    "single-aws": Shape(1, 1, 10, Provider.AWS),
}

NO_AWS_CALLS = {"skip_credentials_validation": True, "skip_requesting_account_id": True, "skip_metadata_api_check": True}


def arguments(values: dict[str, object]) -> str:
    return "".join(f"{name} = {json.dumps(value)}\n" for name, value in values.items())


@dataclass
class Estate:
    shape: Shape
    dir: Path
    s3_endpoint: str

    @property
    def names(self) -> list[str]:
        return [f"root{number:03}" for number in range(self.shape.roots)]

    def state_key(self, name: str) -> str:
        return f"{self.dir.name}/{name}.tfstate"

    def backend(self, name: str) -> tuple[str, str]:
        if not self.shape.on_s3:
            # Absolute, since Terragrunt runs each root from a copy.
            return "local", arguments({"path": str(self.dir / "states" / f"{name}.tfstate")})
        place = {"bucket": "states", "key": self.state_key(name), "region": "us-east-1", "use_lockfile": True}
        return "s3", arguments(place | {"use_path_style": True, "endpoints": {"s3": self.s3_endpoint}} | NO_AWS_CALLS)

    def provider(self, name: str) -> str:
        """Uses a real provider, and calls no API."""
        if self.shape.provider is Provider.RANDOM:
            return 'resource "random_id" "suffix" {\nbyte_length = 4\n}\n'
        settings = arguments({"region": "us-east-1", "access_key": "test", "secret_key": "test"} | NO_AWS_CALLS)
        if self.shape.provider is Provider.AWS_PER_MEMBER:
            settings += f'default_tags {{\ntags = {{ root = "{name}" }}\n}}\n'
        policy = 'statement {\nactions = ["s3:GetObject"]\nresources = ["*"]\n}\n'
        return f'provider "aws" {{\n{settings}}}\ndata "aws_iam_policy_document" "read" {{\n{policy}}}\n'

    def write(self) -> None:
        """Each root reads two of the layer above."""
        rng = random.Random(1)
        layer = {name: number * self.shape.layers // self.shape.roots for number, name in enumerate(self.names)}
        for name in self.names:
            above = [other for other in self.names if layer[other] == layer[name] - 1]
            upstreams = sorted(rng.sample(above, min(2, len(above))))
            kind, settings = self.backend(name)
            text = f'terraform {{\nbackend "{kind}" {{\n{settings}}}\n}}\n{self.provider(name)}'
            for up in upstreams:
                config = self.backend(up)[1]
                text += f'data "terraform_remote_state" "{up}" {{\nbackend = "{kind}"\nconfig = {{\n{config}}}\n}}\n'
            reads = ", ".join(f"data.terraform_remote_state.{up}.outputs.id" for up in upstreams)
            text += f'resource "terraform_data" "r0" {{\ninput = [{reads}]\ntriggers_replace = "first"\n}}\n'
            for number in range(1, self.shape.resources):
                values = f'{{ name = "{name}-{number}", parent = terraform_data.r{number // 4}.id }}'
                text += f'resource "terraform_data" "r{number}" {{\ninput = {values}\n}}\n'
            (self.dir / name).mkdir(parents=True)
            (self.dir / name / "main.tf").write_text(text + 'output "id" {\nvalue = terraform_data.r0.id\n}\n')
            paths = json.dumps([f"../{up}" for up in upstreams])
            (self.dir / name / "terragrunt.hcl").write_text(f"dependencies {{\npaths = {paths}\n}}\n")

    def edit(self) -> None:
        """Replaces the object behind the output of the first root that is read, so that its readers change too."""
        texts = [(self.dir / name / "main.tf").read_text() for name in self.names]
        is_read = (name for name in self.names if any(f'"terraform_remote_state" "{name}"' in text for text in texts))
        path = self.dir / next(is_read, self.names[0]) / "main.tf"
        path.write_text(path.read_text().replace('"first"', '"second"'))
