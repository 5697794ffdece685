"""An ASP.NET Core application has answered a request."""
import _zoo as zoo

GROUP, NEEDS = "zoo", ["curl"]
CONDA = ["dotnet-sdk", "dotnet-aspnetcore"]
PROJECT = """<Project Sdk="Microsoft.NET.Sdk.Web"><PropertyGroup><TargetFramework>net%s.0</TargetFramework><UseAppHost>false</UseAppHost>
<ImplicitUsings>enable</ImplicitUsings><InvariantGlobalization>true</InvariantGlobalization></PropertyGroup></Project>
"""
SOURCE = """var app = WebApplication.Create();
app.MapGet("/", () => "welcome");
app.Run("http://127.0.0.1:8014");
"""


@zoo.case
def make(lab):
    project = zoo.BUILDS / "zoo-dotnet"
    with lab.building(project):
        if not (project / "out/site.dll").exists():
            lab.write("site/site.csproj", PROJECT % lab.run("dotnet", "--version").split(".")[0])
            lab.write("site/nuget.config", "<configuration><packageSources><clear/></packageSources></configuration>")
            lab.run("cp", "-rT", lab.write("site/Program.cs", SOURCE).parent, project)
            zoo.build(project, "dotnet", "build", "--disable-build-servers", "-o", "out")
    server = lab.start("dotnet", project / "out/site.dll")
    zoo.get(lab, 8014, "/", "welcome")
    return server
